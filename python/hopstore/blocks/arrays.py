"""What differs between a NumPy block and a torch block. NumPy blocks never import torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hopstore._arrays import dtype_name, is_tensor

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


class Form(NamedTuple):
    """All that planning needs to know of a block."""

    shape: tuple[int, ...]
    dtype: Any

    @property
    def is_torch(self) -> bool:
        return is_torch_dtype(self.dtype)

    @property
    def samples(self) -> int:
        """A block without axes is one sample."""
        return self.shape[0] if self.shape else 1


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_torch_dtype(dtype: Any) -> bool:
    return type(dtype).__module__ == "torch"


def form_of(array: Array) -> Form:
    return Form(tuple(array.shape), array.dtype)


def as_block(op: str, value: Any) -> Array:
    """Return a job's result as an array. NumPy gives scalars for those without axes."""
    if is_array(value):
        return value
    if np.isscalar(value):
        return np.asarray(value)
    raise TypeError(
        f"[{op}] Expected each result to be a NumPy array or a torch tensor, got a "
        f"{type(value).__name__}."
    )


def copy(array: Array) -> Array:
    return array.clone() if is_tensor(array) else array.copy()


def converted(value: Any, dtype: Any) -> Array:
    """Return a new array of `dtype`, which also says whether it is NumPy's or torch's."""
    if not is_torch_dtype(dtype):
        if is_tensor(value):
            value = value.detach().cpu()
            is_narrow = value.is_floating_point() and value.element_size() < 4  # NumPy lacks most.
            value = (value.float() if is_narrow else value).numpy(force=True)
        return np.array(value, dtype, subok=True)
    if is_tensor(value):
        return value.to(dtype, copy=True)
    if type(value) in (int, float, complex):  # As torch's assignment, it refuses what overflows.
        return sys.modules["torch"].tensor(value, dtype=dtype, device="cpu")
    return torch_copy(np.asarray(value)).to(dtype)


def torch_copy(array: NDArray[Any]) -> Array:
    """Return a tensor of the same values and dtype, whatever the strides and byte order."""
    torch = import_module("torch")
    own = np.array(array, array.dtype.newbyteorder("="), order="C")
    if dtype_name(own.dtype) == "bfloat16":
        return torch.from_numpy(own.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(own)


def common_dtype(op: str, forms: Sequence[Form]) -> Any:
    dtypes = list(dict.fromkeys(form.dtype for form in forms))
    promote: Any = sys.modules["torch"].promote_types if forms[0].is_torch else np.promote_types
    try:
        return functools.reduce(promote, dtypes)
    except (TypeError, RuntimeError):
        raise TypeError(f"[{op}] Expected blocks with a common dtype, got {dtypes}.") from None


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    """Join arrays into a new one with the first's dtype."""
    if is_tensor(arrays[0]):
        return sys.modules["torch"].cat([array.to(arrays[0].dtype) for array in arrays], axis)
    if any(hasattr(array, "mask") for array in arrays):
        masked: Any = np.ma
        return masked.concatenate(arrays, axis).astype(arrays[0].dtype)
    return np.concatenate(arrays, axis, dtype=arrays[0].dtype, casting="unsafe")


def placeholder(form: Form) -> Array:
    """Return an array that is indexed as a block of this form is, and that takes no memory."""
    if form.is_torch:
        torch = sys.modules["torch"]
        return torch.zeros((), dtype=torch.uint8).expand(form.shape)
    return np.broadcast_to(np.uint8(0), form.shape)


def as_bits(array: Array) -> NDArray[Any] | None:
    """Return a NumPy view of the memory, or None if a block is more than bytes on the host."""
    if not is_tensor(array):
        is_plain = type(array) in (np.ndarray, np.memmap) and not array.dtype.hasobject
        return np.asarray(array) if is_plain else None
    torch = sys.modules["torch"]
    is_dense = type(array) is torch.Tensor and array.layout is torch.strided
    if not is_dense or not array.is_cpu or array.requires_grad or array.is_quantized:
        return None
    array = array.resolve_conj().resolve_neg()
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    bits: NDArray[Any] = array.view(words.get(array.element_size(), array.dtype)).numpy()
    return bits


def from_bits(bits: NDArray[Any], dtype: Any) -> Array:
    """The inverse of `as_bits`, without a copy."""
    return sys.modules["torch"].from_numpy(bits).view(dtype) if is_torch_dtype(dtype) else bits
