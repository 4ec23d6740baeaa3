"""Names of files, dtypes and options."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import Any, TypeVar

from hopstore import _arrays
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph.binding import _enums
from hopstore.compat.pylibwholegraph.binding._enums import (
    WholeMemoryAccessType,
    WholeMemoryDataType,
    WholeMemoryDistributedBackend,
    WholeMemoryLogLevel,
    WholeMemoryMemoryLocation,
    WholeMemoryMemoryType,
    WholeMemoryOptimizerType,
)

_Value = TypeVar("_Value")

_TYPES = {kind.name[2:].lower(): kind for kind in WholeMemoryMemoryType if kind}
_LOCATIONS = {"cpu": WholeMemoryMemoryLocation.MlHost, "cuda": WholeMemoryMemoryLocation.MlDevice}
_BACKENDS = {kind.name[2:].lower(): kind for kind in WholeMemoryDistributedBackend if kind}
_LEVELS = {level.name[3:].lower(): level for level in WholeMemoryLogLevel if level}
_ACCESSES = {
    **dict.fromkeys(("readonly", "ro"), WholeMemoryAccessType.AtReadOnly),
    **dict.fromkeys(("readwrite", "rw"), WholeMemoryAccessType.AtReadWrite),
}
_OPTIMIZERS = {
    kind.name[3:].removeprefix("Lazy").lower(): kind for kind in WholeMemoryOptimizerType if kind
}


def _choose(what: str, choices: dict[str, _Value], name: Any) -> _Value:
    if not isinstance(name, str) or name not in choices:
        raise ValueError(
            f"[pylibwholegraph] Expected a {what} among {', '.join(choices)}, got {name!r}."
        )
    return choices[name]


def str_to_wmb_wholememory_memory_type(str_wmb_type: str) -> WholeMemoryMemoryType:
    return _choose("memory type", _TYPES, str_wmb_type)


def str_to_wmb_wholememory_location(str_wmb_location: str) -> WholeMemoryMemoryLocation:
    return _choose("location", _LOCATIONS, str_wmb_location)


def str_to_wmb_wholememory_distributed_backend_type(backend: str) -> WholeMemoryDistributedBackend:
    return _choose("backend", _BACKENDS, backend)


def str_to_wmb_wholememory_log_level(str_log_level: str) -> WholeMemoryLogLevel:
    return _choose("log level", _LEVELS, str_log_level)


def str_to_wmb_wholememory_access_type(str_wmb_access: str) -> WholeMemoryAccessType:
    return _choose("kind of access", _ACCESSES, str_wmb_access)


def str_to_wmb_wholememory_optimizer_type(str_wmb_optimizer: str) -> WholeMemoryOptimizerType:
    return _choose("kind of optimizer", _OPTIMIZERS, str_wmb_optimizer)


def checked_dtype(op: str, dtype: Any) -> str:
    """Return the name of a torch dtype that WholeGraph has."""
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"[{op}] Expected a torch dtype, got {dtype!r}.")
    name = _arrays.dtype_name(dtype)
    _enums.dtype_of_name(op, name)
    return name


def torch_dtype_to_wholememory_dtype(torch_dtype: torch.dtype) -> WholeMemoryDataType:
    return _enums.DTYPES[checked_dtype("torch_dtype_to_wholememory_dtype", torch_dtype)]


def wholememory_dtype_to_torch_dtype(wm_dtype: WholeMemoryDataType) -> torch.dtype:
    name = _enums.name_of_dtype("wholememory_dtype_to_torch_dtype", wm_dtype)
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def get_file_size(filename: str | os.PathLike[str]) -> int:
    path = Path(filename)
    if not os.access(path, os.R_OK) or not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"[get_file_size] Expected a file that can be read, got {path}.")
    return path.stat().st_size


def get_part_file_name(prefix: str | os.PathLike[str], part_id: int, part_count: int) -> str:
    return f"{os.fsdecode(prefix)}_part_{part_id}_of_{part_count}"


def get_part_file_list(prefix: str | os.PathLike[str], part_count: int) -> list[str]:
    return [get_part_file_name(prefix, part, part_count) for part in range(part_count)]
