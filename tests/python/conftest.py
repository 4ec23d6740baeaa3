"""One suite for every backend. `-m gpu` selects what needs a GPU, real or `simulated`."""

import functools
import gc
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import simulated

if simulated.FOLDER:
    simulated.install()
pytest.register_assert_rewrite("backends", "gpu_support", "loader_support")

# These come after the simulator is in place.
import backends  # noqa: E402
import torch  # noqa: E402

import hopstore as hs  # noqa: E402

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

# Or JAX takes three quarters of the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    if find_spec("pytest_timeout") is None:
        parser.addini("timeout", "Has no effect without pytest-timeout.")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, or HOPSTORE_SIMULATE")


def pytest_report_header():
    return f"hopstore: {hs._core.__file__}" + (" (simulated GPUs)" if simulated.FOLDER else "")


def _seed_of(item):
    return item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0


def pytest_collection_modifyitems(items):
    if simulated.FOLDER:  # It is slow, so it runs two in five of the randomised cases.
        items[:] = [item for item in items if _seed_of(item) % 5 < 2]
    # The CPU's tests fork, so CUDA starts after them.
    items.sort(key=lambda item: item.get_closest_marker("gpu") is not None)
    gc.freeze()  # Or each `gc.collect()` of a test walks all of torch.


def pytest_sessionfinish():
    gc.unfreeze()


@functools.cache
def _why_no_gpu():
    if hs.num_gpus() == 0:
        return hs._core.why_no_gpu()
    return None if torch.cuda.is_available() else f"torch {torch.__version__} sees no GPU."


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(autouse=True)
def _leave_no_trace(request):
    threads, misuses = hs.get_num_threads(), _misuses()
    yield
    hs.set_num_threads(threads)
    if request.node.get_closest_marker("gpu"):
        torch.cuda.synchronize()  # A kernel's fault belongs to the test that launched it.
        assert _misuses() == misuses


def _misuses():
    return simulated.controls.counter("misuses") if simulated.FOLDER else 0


@pytest.fixture(params=backends.as_params(backends.OF_GRAPHS))
def backend(request):
    return request.param


@pytest.fixture(params=backends.as_params(backends.OF_TABLES))
def table_backend(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param(backends.GPU, marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def side_stream():
    """Makes current a stream that does not wait for the default one."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        yield stream


@pytest.fixture
def simulator():
    if not simulated.FOLDER:
        pytest.skip("needs the simulator's controls")
    gc.collect()
    torch.cuda.synchronize()
    return simulated.controls


@pytest.fixture
def two_gpus():
    if hs.num_gpus() < 2:
        pytest.skip("needs two GPUs")


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a small text come in many batches."""
    for name in ("BLOCK_BYTES", "TOP_BYTES"):
        monkeypatch.setattr(f"hopstore.io.sheets.text.blocks.{name}", 2048)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real graphs are not in ../shared/data")
    return SHARED_DATA


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and all of xdist's workers must find the same names."""
    return argname if isinstance(val, bytes) else None
