"""Exports a table's memory as the host's or as a GPU's."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.compat.pylibwholegraph.binding._enums import WholeMemoryMemoryLocation, member

Importer: TypeAlias = Callable[[Any], Any]
"""Makes a tensor of an object that has `__dlpack__`."""

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _MappedExport(_arrays.DLPackExport):
    """Pinned memory as a GPU's, which sees it at the host's address."""

    def __init__(self, array: _core.Array, gpu: int) -> None:
        super().__init__(array)
        self._gpu = gpu

    def __dlpack__(self, **options: Any) -> Any:
        capsule = super().__dlpack__(**options)
        # A DLTensor starts with its data pointer, and then the device's type and index.
        device = _capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(device)[:] = list(self.__dlpack_device__())
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _gpu.DLPACK_CUDA, self._gpu


def export(op: str, table: _core.Table, view_location: Any, device_id: int) -> Any:
    """Without a GPU both locations give the host's view. Device memory stays on its own GPU."""
    location, where = member(op, WholeMemoryMemoryLocation, view_location), table.placement
    if location == WholeMemoryMemoryLocation.MlNone:
        raise ValueError(f"[{op}] Expected a view on the host or the device, got MlNone.")
    if location == WholeMemoryMemoryLocation.MlHost and where.gpu >= 0:
        raise ValueError(f"[{op}] Expected a host view of 'cpu' memory, got {where.name}.")
    if location == WholeMemoryMemoryLocation.MlDevice and where.pinned:
        gpu = _gpu.placement(op, _checks.integer(op, "device_id", device_id)).gpu
        return _MappedExport(table.whole(), gpu)
    return _arrays.DLPackExport(table.whole())
