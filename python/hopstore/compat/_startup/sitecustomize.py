"""Python runs this first in the children of a process that has called `compat.install`."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]  # noqa: PTH100
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__) is not None:  # The one that this hides.
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)
        if find_spec("hopstore") is not None:  # The child may be another installation of Python.
            import_module("hopstore.compat").install()
            import_module("hopstore.compat._setup_calls").inherit()


_start()
