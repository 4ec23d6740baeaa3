"""Compares hopstore with PyG on pyg-lib, in the environment that `make parity` sets up.

Nothing here skips: a run without the peer or the graphs has shown nothing, so it fails.
"""

import sys
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("comparing")

import graphs  # noqa: E402
import torch  # noqa: E402
import torch_geometric  # noqa: E402


def pytest_addoption(parser):
    if find_spec("pytest_timeout") is None:
        parser.addini("timeout", "Has no effect without pytest-timeout.")


def pytest_configure():
    if not torch_geometric.typing.WITH_PYG_LIB:
        raise pytest.UsageError("These tests need pyg-lib. Run `make parity`.")
    if find_spec("hopstore") is None:
        raise pytest.UsageError("hopstore is not on the path. Run `make parity`.")
    try:
        import hopstore  # noqa: F401
    except ImportError as error:
        raise pytest.UsageError(
            f"hopstore must be built for the peer's Python, {sys.version.split()[0]}: {error}"
        ) from error
    if not graphs.FOLDER.is_dir():
        raise pytest.UsageError(f"The real graphs are not in {graphs.FOLDER}.")
    torch.set_num_threads(1)  # pyg-lib's threads share a generator without a lock.


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=graphs.NAMES)
def name(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "typed"])
def typed(request):
    return request.param
