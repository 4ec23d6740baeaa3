"""Names devices, and finds the stream and the allocator of the caller's array library."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from hopstore import _core

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

HOST = _core.Placement()
PINNED = _core.Placement(pinned=True)
DEFAULT_STREAM = _core.Stream()

# DLPack's device types.
DLPACK_CPU = 1
DLPACK_CUDA = 2


def placement(op: str, device: Any) -> _core.Placement:
    """Return what a name, a GPU's index or a `torch.device` stands for, if it is there."""
    if type(device) is int:
        device = f"cuda:{device}"
    if not isinstance(device, str) and type(device).__module__ != "torch":
        raise TypeError(
            f"[{op}] Expected device to be a name, an index or a torch.device, got {device!r}."
        )
    name = str(device)
    if name in ("cpu", "cpu:0", "pinned"):
        return PINNED if name == "pinned" else HOST
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if match is None:
        raise ValueError(
            f"[{op}] Expected device to be 'cpu', 'pinned', 'cuda' or 'cuda:N', got {name!r}."
        )
    if match[1] is not None:
        gpu = int(match[1])
    elif torch := _torch_on_gpu():
        gpu = torch.cuda.current_device()
    else:
        gpu = _core.current_gpu(op)
    _core.require_gpu(op, gpu)
    return _core.Placement(gpu)


def torch_gpu(op: str, device: Any) -> int:
    """Return the index of a GPU that both hopstore and torch can use, or -1 for the CPU."""
    where = placement(op, device)
    if where.pinned:
        raise ValueError(f"[{op}] Expected device to be the CPU or a GPU, got 'pinned'.")
    torch = sys.modules["torch"]
    if where.gpu >= 0 and not torch.cuda.is_available():
        raise _core.GpuError(
            f"[{op}] Expected torch to see {where.name}, got torch {torch.__version__}, which sees "
            "no GPU. Install a build of torch for this machine's CUDA."
        )
    return where.gpu


def is_cupy(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def stream_for(gpu: int, *arrays: Any) -> _core.Stream:
    """Return the stream of a call that takes `arrays` and works on data that is on `gpu`, or -1.

    That is torch's if one is a tensor on a GPU, so that no tensor needs handing over.
    """
    torch = sys.modules.get("torch")
    for array in arrays:
        if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
            return torch_stream(array.get_device())
    for array in arrays:
        if is_cupy(array):
            with array.device:
                return _core.Stream(sys.modules["cupy"].cuda.get_current_stream().ptr, _cupy_empty)
    if gpu >= 0 and (torch := _torch_on_gpu()):
        return _core.Stream(torch.cuda.current_stream(gpu).cuda_stream)
    return DEFAULT_STREAM


def gpu_of(arrays: Iterable[Any], default: int) -> int:
    """Return the GPU of the first of `arrays` that is on one."""
    for array in arrays:
        if hasattr(array, "__dlpack_device__"):
            kind, index = array.__dlpack_device__()
            if kind == DLPACK_CUDA:
                return int(index)
    return default


def stream_between(source: int, target: _core.Placement) -> _core.Stream:
    """Return the stream of a copy from the GPU `source`, or -1, which is that of its first leg."""
    return stream_for(source if source >= 0 else target.gpu)


def torch_stream(gpu: int) -> _core.Stream:
    """Return torch's current stream on `gpu`, with its allocator."""
    if gpu < 0:
        return DEFAULT_STREAM
    return _core.Stream(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream, _torch_empty)


def _torch_on_gpu() -> Any:
    """Return torch if it has started CUDA."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_initialized() else None


def free_caches() -> bool:
    """Have torch and CuPy give back the memory that they keep idle. Return whether either might."""
    torch, cupy = _torch_on_gpu(), sys.modules.get("cupy")
    if not _core.cuda_started() or (torch is None and cupy is None):
        return False
    if torch is not None:
        torch.cuda.empty_cache()
    if cupy is not None:
        cupy.get_default_memory_pool().free_all_blocks()
    return True


def retry_when_full(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a call that changes nothing when it fails, since caches may fill the GPU."""

    @functools.wraps(call)
    def retrying(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return call(*args, **kwargs)
        except MemoryError:
            if not free_caches():
                raise
        return call(*args, **kwargs)

    return retrying


@contextlib.contextmanager
def torch_memory_errors(op: str, advice: str) -> Iterator[None]:
    """Raise MemoryError where a torch operation finds a GPU full. Its message has the sizes."""
    try:
        yield
    except sys.modules["torch"].cuda.OutOfMemoryError as error:
        raise MemoryError(f"[{op}] The GPU is full. {advice} torch says: {error}") from error


def _torch_empty(shape: list[int], dtype: str, gpu: int) -> tuple[Any, int]:
    torch = sys.modules["torch"]
    kind = getattr(torch, dtype)
    try:
        tensor = torch.empty(shape, dtype=kind, device=torch.device("cuda", gpu))
    except torch.cuda.OutOfMemoryError as error:
        raise _full("torch", math.prod(shape) * kind.itemsize, gpu) from error
    return tensor, tensor.data_ptr()


def _cupy_empty(shape: list[int], dtype: str, gpu: int) -> tuple[Any, int]:
    cupy = sys.modules["cupy"]
    try:
        array = cupy.empty(shape, dtype)  # The core has made `gpu` current.
    except MemoryError as error:
        raise _full("CuPy", math.prod(shape) * cupy.dtype(dtype).itemsize, gpu) from error
    return array, array.data.ptr


def _full(library: str, nbytes: int, gpu: int) -> MemoryError:
    _core.empty_gpu_pool(gpu)  # For the next try.
    return MemoryError(
        f"[allocate] Wanted {nbytes} bytes on cuda:{gpu} from {library}, but only "
        f"{_core.gpu_free_bytes(gpu)} of its {_core.gpu_info(gpu).total_bytes} are free. "
        "Ask for less at a time, or keep tables pinned or tiered."
    )
