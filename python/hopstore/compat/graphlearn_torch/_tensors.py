"""Turns arguments into tensors, and tensors into views of the core's shared tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from hopstore import _arrays, _core
from hopstore._numpy import np
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.table import Table


def each(value: Any, apply: Callable[[Any], Any]) -> Any:
    """Apply to the values of dicts and tuples, or else to `value`. None stays None."""
    if isinstance(value, Mapping):
        return {key: each(item, apply) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(each(item, apply) for item in value)
    return None if value is None else apply(value)


def as_tensor(op: str, name: str, value: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Return a tensor, a NumPy array or a list as a tensor, without a copy where torch can."""
    if not _arrays.is_tensor(value):
        try:
            array = np.asarray(value)
            if not array.dtype.isnative or min(array.strides, default=0) < 0:
                array = array.astype(array.dtype.newbyteorder("="), order="C")
            value = torch.from_numpy(array if array.flags.writeable else array.copy())
        except (TypeError, ValueError):
            raise TypeError(
                f"[{op}] Expected {name} to be a tensor or an array of numbers, got {value!r:.80}."
            ) from None
    elif hasattr(value, "as_tensor"):
        value = value.as_tensor()  # PyG's Index and EdgeIndex only wrap their memory.
    tensor: torch.Tensor = value if dtype is None else value.to(dtype)
    return tensor


def as_ids(op: str, name: str, value: Any) -> torch.Tensor:
    """Return 1-D int64 ids on the device that they are on. Floats must be whole."""
    tensor = as_tensor(op, name, value)
    expect(op, tensor.dim() == 1, f"{name} to be 1-D", f"shape {tuple(tensor.shape)}")
    expect(op, tensor.dtype != torch.bool, f"{name} to hold ids", "bools")
    ids = tensor.to(torch.int64)
    if tensor.is_floating_point() and len(stray := tensor[ids != tensor]) > 0:
        expect(op, False, f"{name} to hold whole numbers", stray[0].item())
    return ids


def tensor_of(table: Table) -> torch.Tensor:
    """Return a view of a dense table in shared host memory, which torch knows to be shared.

    So `is_shared()` holds, and `multiprocessing` passes the tensor on without moving or copying it.
    """
    core, dtype = table.core, getattr(torch, table.dtype)
    size = max(core.offset + core.nbytes, dtype.itemsize)
    storage = torch.UntypedStorage._new_shared_fd_cpu(core.region.fd, size)  # type: ignore[attr-defined]
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(storage, core.offset // dtype.itemsize, table.shape)  # type: ignore[call-overload]
    del storage  # torch 2.3 keeps attributes only on the object that the tensor gives.
    storage = tensor.untyped_storage()
    vars(storage)["_hopstore_table"] = table, storage.data_ptr()
    return tensor


def find_table(tensor: torch.Tensor) -> Table | None:
    """Return the table if `tensor` is all of one, as `tensor_of` gave it."""
    storage = tensor.untyped_storage()
    table: Table | None
    table, address = getattr(storage, "_hopstore_table", (None, 0))
    # torch's sharing strategy "file_system" moves even memory that is shared.
    if table is None or address != storage.data_ptr() or not tensor.is_contiguous():
        return None
    layout = tuple(tensor.shape), _arrays.dtype_name(tensor.dtype)
    is_whole = tensor.storage_offset() * tensor.element_size() == table.core.offset
    return table if is_whole and layout == (table.shape, table.dtype) else None


def table_of(tensor: torch.Tensor) -> Table:
    """Return the shared table that a CPU tensor views, after moving it to one if need be."""
    if (table := find_table(tensor)) is None:
        table = Table.from_array(tensor)
        with torch.inference_mode(tensor.is_inference()):  # It takes its new data's kind.
            tensor.data = tensor_of(table)
    return table


def share(tensor: torch.Tensor) -> torch.Tensor:
    """Stand for `tensor.share_memory_()`, but take no room in /dev/shm."""
    if tensor.dim() == 0 or _arrays.dtype_name(tensor.dtype) not in _arrays.DTYPES:
        tensor.share_memory_()  # type: ignore[no-untyped-call]
    elif not tensor.is_shared():  # type: ignore[no-untyped-call]
        table_of(tensor)
    return tensor


def take(op: str, tensor: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Return `tensor[positions]`: in a shared table if it can, to save the copy to one."""
    dtype = _arrays.dtype_name(tensor.dtype)
    if dtype not in _arrays.DTYPES or not tensor.is_cpu or tensor.requires_grad:
        return tensor[positions.to(tensor.device)]
    rows = _core.Table.borrow(_arrays.to_core(op, "rows", tensor), writable=False, pinned=False)
    taken = Table.zeros((len(positions), *tensor.shape[1:]), dtype)
    rows.gather_into(_arrays.to_core(op, "ids", positions), taken.core.whole(), _core.Stream())
    return tensor_of(taken)


def pinned(op: str, table: Table) -> Table:
    """Return a shared table's own memory, pinned for the GPUs of this process."""
    core = table.core
    region = _core.Region.attach_shared(op, core.region.fd, core.region.size, True)
    return Table(_core.Table.in_region(region, core.offset, core.shape, core.dtype, core.strides))
