"""The objects by which the low-level calls take torch's tensors and hand some back."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph.binding._enums import dtype_of_name
from hopstore.compat.pylibwholegraph.binding._tensor import live_tensors

ENV_FUNCTIONS = 1  # There is one set, torch's, and this stands for its address.

_contexts: weakref.WeakValueDictionary[int, TorchMemoryContext] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


class WrappedLocalTensor:
    """A torch tensor, or None. It counts as a live tensor until it is dropped."""

    def __init__(self, tensor: Any) -> None:
        if tensor is not None:
            if not _arrays.is_tensor(tensor):
                raise TypeError(f"[wrap_torch_tensor] Expected a tensor or None, got {tensor!r}.")
            dtype_of_name("wrap_torch_tensor", _arrays.dtype_name(tensor.dtype))
        self.tensor = tensor
        live_tensors.add(self)


class TorchMemoryContext:
    """Receives an output whose size the caller cannot know."""

    def __init__(self) -> None:
        self._tensor: Any = None
        self._number = next(_numbers)
        _contexts[self._number] = self

    def get_c_context(self) -> int:
        return self._number

    def get_tensor(self) -> Any:
        return self._tensor

    def set_tensor(self, tensor: Any) -> None:
        self._tensor = tensor

    def free(self) -> None:
        self._tensor = None


def wholememory_env_test_cython_op(
    input: WrappedLocalTensor,
    output: WrappedLocalTensor,
    output_variable_device_tensor_handle: int,
    output_variable_pinned_tensor_handle: int,
    output_variable_host_tensor_handle: int,
    output_variable_entry_count: int,
    p_env_fns_int: int,
    stream_int: int,
) -> None:
    """Set row `i` of `output`, and of a new tensor for each context but 0, to `input + i`.

    It runs on torch's current stream.
    """
    op = "wholememory_env_test_cython_op"
    if p_env_fns_int != ENV_FUNCTIONS:
        raise ValueError(f"[{op}] Expected get_wholegraph_env_fns(), got {p_env_fns_int!r}.")
    source, target = _unwrap(op, "input", input), _unwrap(op, "output", output)
    on_device = _context(op, output_variable_device_tensor_handle)
    pinned = _context(op, output_variable_pinned_tensor_handle)
    on_host = _context(op, output_variable_host_tensor_handle)
    count = _checks.integer(op, "the entry count", output_variable_entry_count)
    if target.shape != (count, *source.shape) or target.dtype != source.dtype:
        raise ValueError(
            f"[{op}] Expected an output of {source.dtype} {(count, *source.shape)}, got "
            f"{target.dtype} {tuple(target.shape)}."
        )
    stream = _gpu.stream_for(-1, source)
    values = _arrays.to_core(op, "input", source, stream)
    rows = _arrays.to_torch(_core.wholegraph_test_rows(op, values, count, stream))
    with torch.no_grad():
        target.copy_(rows)
    if on_device is not None:
        on_device.set_tensor(rows.to(_placement.result_device(), copy=True))
    if pinned is not None:
        pinned.set_tensor(rows.pin_memory() if _placement.gpu_in_use() >= 0 else rows.clone())
    if on_host is not None:
        on_host.set_tensor(rows)


def _unwrap(op: str, name: str, wrapped: Any) -> Any:
    if not isinstance(wrapped, WrappedLocalTensor) or wrapped.tensor is None:
        raise ValueError(f"[{op}] Expected {name} to wrap a torch tensor, got {wrapped!r}.")
    return wrapped.tensor


def _context(op: str, number: int) -> TorchMemoryContext | None:
    context = _contexts.get(number)
    if context is None and number != 0:
        raise ValueError(f"[{op}] Expected 0 or a live context's get_c_context(), got {number!r}.")
    return context
