"""Passes NumPy, torch and other DLPack arrays to the core and back, without copies."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from hopstore import _checks, _core, _gpu
from hopstore._numpy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

ArrayLike: TypeAlias = Any
"""A NumPy array, a torch tensor, another array that offers DLPack, or a list."""

Converter: TypeAlias = Callable[[_core.Array], ArrayLike]

DTYPES = frozenset(_core.dtypes())


def is_tensor(value: object) -> bool:
    """Return whether `value` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def dtype_name(dtype: Any) -> str:
    """Return the name of a NumPy or torch dtype, or of a string that stands for one."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(dtype) if dtype is None else np.dtype(dtype).name
    except TypeError:
        return str(dtype)  # The core knows "bfloat16", and lists the choices for anything else.


def to_core(
    op: str, name: str, value: ArrayLike, stream: _core.Stream = _gpu.DEFAULT_STREAM
) -> _core.Array:
    """Return a view of `value` that keeps it alive, and that is ready in the order of `stream`."""
    if is_tensor(value):
        return _from_torch(op, name, value)
    if not isinstance(value, np.ndarray):
        if hasattr(value, "__dlpack__") and hasattr(value, "dtype"):
            require_all_rows(op, name, value)
            return _from_dlpack(op, value, stream)
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"[{op}] Expected {name} to be an array: {error}") from None
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    dtype = _numpy_name(value.dtype)
    _require_dtype(op, name, dtype)
    if hasattr(value, "mask") and np.any(value.mask):
        raise ValueError(f"[{op}] Expected {name} to have no masked values. Fill them first.")
    return _core.Array.from_buffer(op, value.view("u2") if dtype == "bfloat16" else value, dtype)


def require_all_rows(op: str, name: str, value: Any) -> None:
    """Refuse a table that is sharded across hosts where one array is needed."""
    if getattr(value, "spans_hosts", False):
        raise ValueError(
            f"[{op}] Expected {name} to have all its rows on this host, got a table sharded across "
            "hosts. Copy it on all ranks with table[:], or open the dataset without comm."
        )


def checked_ids(op: str, name: str, value: ArrayLike, limit: int) -> _core.Array:
    """Return an int64 copy of `value` on the host, if each is in [0, limit)."""
    if isinstance(value, range):
        value = np.arange(value.start, value.stop, value.step)
    stream = _gpu.stream_for(-1, value)
    return _core.checked_ids(op, name, to_core(op, name, value, stream), limit, stream)


def is_shared_in_place(value: ArrayLike) -> bool:
    """Return whether `to_core` views the memory of `value` itself rather than of a copy."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.isnative)
    return not value.is_neg() if is_tensor(value) else hasattr(value, "__dlpack__")


def is_writable(value: ArrayLike) -> bool:
    """Return whether the core may write to `value`. Other libraries' arrays count as immutable."""
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable and value.dtype.isnative)
    return not value.is_neg() if is_tensor(value) else _gpu.is_cupy(value)


def note_write(value: ArrayLike) -> None:
    """Tell autograd and loaders that the core has written to a tensor."""
    if is_tensor(value) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


def to_numpy(array: _core.Array) -> NDArray[Any]:
    result = np.asarray(array)
    if array.dtype != "bfloat16":
        return result
    ml_dtypes = _checks.require_module("bfloat16 in NumPy", "ml_dtypes", extra="bfloat16")
    return np.asarray(result.view(ml_dtypes.bfloat16))


def to_torch(array: _core.Array) -> Any:
    tensor = array.allocated
    return sys.modules["torch"].from_dlpack(array.capsule()) if tensor is None else tensor


def converter_like(value: ArrayLike, stream: _core.Stream) -> Converter:
    """Return the function that makes the kind of array that `value` is. Lists give NumPy's."""
    if is_tensor(value):
        return to_torch
    if isinstance(value, np.ndarray | np.generic | list):
        return to_numpy
    if _gpu.is_cupy(value):
        return lambda array: array.allocated
    if not hasattr(value, "__array_namespace__"):
        return lambda array: to_numpy(array) if array.gpu < 0 else DLPackExport(array, stream)
    namespace = value.__array_namespace__()
    return lambda array: namespace.from_dlpack(DLPackExport(array, stream))


class DLPackExport:
    """Offers an array of the core to any library's `from_dlpack`.

    `stream` is the one that may still be writing it.
    """

    def __init__(self, array: _core.Array, stream: _core.Stream | None = None) -> None:
        self._array = array
        self._stream = stream

    def __dlpack__(self, **options: Any) -> Any:
        device = self.__dlpack_device__()
        if options.get("copy") or options.get("dl_device") not in (None, device):
            raise BufferError(f"[dlpack] Expected a request for a view on {device}, got {options}.")
        if self._array.gpu >= 0 and self._stream is not None:
            self._stream.wait(self._array.gpu)
        return self._array.capsule()

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._array.gpu
        return (_gpu.DLPACK_CPU, 0) if gpu < 0 else (_gpu.DLPACK_CUDA, gpu)


@functools.lru_cache(maxsize=64)
def _numpy_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # It is computed in Python at each use, which would dominate a small gather.


def _require_dtype(op: str, name: str, dtype: str) -> None:
    if dtype not in DTYPES:
        raise TypeError(
            f"[{op}] Expected {name} to hold bools, integers or floats of at most 64 bits, "
            f"got {dtype}."
        )


def _from_dlpack(op: str, value: Any, stream: _core.Stream) -> _core.Array:
    source = value
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _gpu.DLPACK_CUDA:
        # The producer makes our stream wait for its work. DLPack calls the default stream 1.
        source = value.__dlpack__(stream=stream.handle or 1)
    return _core.Array.from_dlpack(op, source, dtype_name(value.dtype))


def _from_torch(op: str, name: str, tensor: Any) -> _core.Array:
    torch = sys.modules["torch"]
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(
            f"[{op}] Expected {name} on the CPU or a CUDA GPU, got a tensor on {tensor.device}."
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"[{op}] Expected {name} to be a dense tensor, got {tensor.layout}.")
    dtype = dtype_name(tensor.dtype)
    _require_dtype(op, name, dtype)
    if type(tensor) is not torch.Tensor and hasattr(tensor, "as_tensor"):
        tensor = tensor.as_tensor()  # PyG's Index and EdgeIndex only wrap their memory.
    tensor = tensor.detach().resolve_neg()
    if tensor.data_ptr() == 0 and tensor.numel() > 0:
        raise ValueError(f"[{op}] Expected {name} to have memory, got a tensor without any.")
    return _core.Array.from_dlpack(op, torch.utils.dlpack.to_dlpack(tensor), dtype)
