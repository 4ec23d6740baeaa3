"""Makes the drop-ins importable by their upstream names, here and in child processes."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from hopstore.compat._warning import warn

# Each upstream module, and the one that takes its place with all that is below it.
_REPLACEMENTS = {
    "pylibwholegraph": "hopstore.compat.pylibwholegraph",
    "cugraph_pyg": "hopstore.compat.cugraph_pyg",
    "graphlearn_torch": "hopstore.compat.graphlearn_torch",
    "dislib": "hopstore.compat.dislib",
}

# All that is replaced of an installed dislib, most of which is about other things than tensors.
_TENSOR_MODULE = "dislib.data.tensor"
_TENSOR_NAMES = "create_ds_tensor random_tensors from_array from_pt_tensor from_ds_array"

_STARTUP = str(Path(__file__).resolve().parent / "_startup")


def _replacement_of(name: str) -> str | None:
    is_installed_dislib = getattr(sys.modules.get("dislib"), "__name__", None) == "dislib"
    if is_installed_dislib and name.startswith("dislib.") and name != _TENSOR_MODULE:
        return None
    for upstream, ours in _REPLACEMENTS.items():
        if name == upstream or name.startswith(f"{upstream}."):
            return ours + name.removeprefix(upstream)
    return None


def _import_installed_dislib() -> bool:
    """Import it with hopstore's tensors, if it is there and can run."""
    finders = (f for f in sys.meta_path if f is not _Aliases and hasattr(f, "find_spec"))
    spec = next(filter(None, (finder.find_spec("dislib", None) for finder in finders)), None)
    if spec is None or spec.loader is None or not spec.submodule_search_locations:
        return False
    module = sys.modules["dislib"] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "pycompss":  # pip does not bring it along.
            raise
        for name in [name for name in sys.modules if name.startswith("dislib.")]:
            del sys.modules[name]
        warn("[compat] The installed dislib needs PyCOMPSs, so only hopstore's names are there.")
        return False
    tensor = import_module(_TENSOR_MODULE)
    vars(module).update({name: getattr(tensor, name) for name in _TENSOR_NAMES.split()})
    return True


class _Aliases:
    """A finder and its loader."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = _replacement_of(name)
        if ours is None or (real := find_spec(ours)) is None:
            return None
        spec = ModuleSpec(name, _Aliases, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        # An import returns what it then finds in sys.modules, so ours keep their own specs.
        # Submodules that are loaded get their names now too: importing one later would bind it in
        # its package, over a function of the same name.
        upstream, ours = module.__name__, _replacement_of(module.__name__) or ""
        if upstream == "dislib" and _import_installed_dislib():
            return
        import_module(ours)
        for name, loaded in list(sys.modules.items()):
            if name == ours or name.startswith(f"{ours}."):
                sys.modules[upstream + name.removeprefix(ours)] = loaded


def install() -> None:
    """Make `pylibwholegraph`, `cugraph_pyg`, `graphlearn_torch` and `dislib` import hopstore's.

    They come ahead of installed ones, but of an installed dislib only the tensors are replaced.
    It also holds in the Python processes that this one starts from now on, by way of PYTHONPATH.
    """
    if _Aliases not in sys.meta_path:
        for name in _REPLACEMENTS:
            if (module := sys.modules.get(name)) is not None:
                raise RuntimeError(
                    f"[compat.install] Expected to be called before {name} is imported, got "
                    f"{module!r}."
                )
        sys.meta_path.insert(0, _Aliases)
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *(p for p in paths if p != _STARTUP)])
