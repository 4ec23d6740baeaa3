"""The two index arrays of a sparse matrix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hopstore import _checks
from hopstore.compat.cugraph_pyg import _access
from hopstore.compat.cugraph_pyg.tensor.dist_tensor import DistTensor
from hopstore.compat.pylibwholegraph._errors import raises_out_of_range
from hopstore.compat.pylibwholegraph.torch.comm import get_global_communicator
from hopstore.pyg import indexing

_OP = "DistMatrix"


class DistMatrix:
    """Two 1-D DistTensors, "col" and then "row". Making one is collective.

    `src` is a pair of whole tensors. Without it they are zeros, and `shape` is their two lengths.
    """

    def __init__(
        self,
        src: Any = None,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        device: str = "cpu",
        backend: str = "nccl",
        format: str = "coo",
    ) -> None:
        comm = get_global_communicator().native
        with comm.together(_OP):
            if format not in ("coo", "csc", "csr"):
                raise ValueError(
                    f"[{_OP}] Expected format to be 'coo', 'csc' or 'csr', got {format!r}."
                )
            if src is not None:
                parts = [{"src": part} for part in _checked_pair(src, format)]
            elif dtype is None or shape is None or len(_checks.integers(_OP, "shape", shape)) != 2:
                raise ValueError(
                    f"[{_OP}] Expected src, or a dtype and a shape of two lengths, got "
                    f"shape={shape} and dtype={dtype}."
                )
            else:
                parts = [{"shape": (length,), "dtype": dtype} for length in shape]
            comm.require_same(_OP, format=format)
            self._format = format
            self._col, self._row = (
                DistTensor(**part, device=device, backend=backend) for part in parts
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self._col.shape[0], self._row.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self._col.dtype

    @property
    def local_col(self) -> Tensor:
        return balanced_share(self._col)

    @property
    def local_row(self) -> Tensor:
        return balanced_share(self._row)

    @property
    def local_coo(self) -> Tensor:
        self._require_coo()
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"[{_OP}] Expected col and row of one length, got {self.shape}.")
        return torch.stack([self.local_col, self.local_row])

    def get_local_tensor(self) -> tuple[Tensor, Tensor]:
        """Return views of what this rank stores, which need not be its `local_col`."""
        return self._col.get_local_tensor(), self._row.get_local_tensor()

    def __getitem__(self, idx: Any) -> Tensor:
        self._require_coo()
        if isinstance(idx, slice):
            idx = range(min(self.shape))[idx]
        return torch.stack([self._col[idx], self._row[idx]])

    @raises_out_of_range
    def __setitem__(self, idx: Any, val: Any) -> None:
        """Scatter a pair, or the shape (2, n). Collective unless the backend is "vmm"."""
        with self._col._scattering():
            self._require_coo()
            if not isinstance(val, tuple | list):
                val = indexing.as_tensor(_OP, "val", val)
            if getattr(val, "ndim", 1) == 0 or len(val) != 2:
                raise ValueError(f"[{_OP}] Expected a pair or the shape (2, n), got {val!r}.")
            # What the shorter one accepts fits both, so a refused call writes to neither.
            parts = sorted(zip((self._col, self._row), val, strict=True), key=lambda p: p[0].shape)
            shorter = parts[0][0]._table
            pairs = [
                _access.pair(_OP, shorter.shape, idx, indexing.as_tensor(_OP, "val", values))
                for _, values in parts
            ]
            for (target, _), (ids, rows) in zip(parts, pairs, strict=True):
                target[ids] = rows

    def __repr__(self) -> str:
        return f"DistMatrix(shape={self.shape}, dtype={self.dtype}, format={self._format!r})"

    def _require_coo(self) -> None:
        if self._format != "coo":
            raise ValueError(f"[{_OP}] Expected the format 'coo', got {self._format!r}.")


def _checked_pair(src: Any, format: str) -> Sequence[Any]:
    parts = src if isinstance(src, tuple | list) else [src]
    if any(isinstance(part, str | os.PathLike) for part in parts):
        raise NotImplementedError(f"[{_OP}] Reading files is not offered. Pass a pair of tensors.")
    shapes = [tuple(part.shape) if hasattr(part, "shape") else type(part) for part in parts]
    if len(parts) != 2 or not all(isinstance(each, tuple) and len(each) == 1 for each in shapes):
        raise ValueError(f"[{_OP}] Expected src to be a pair of 1-D tensors, got {shapes}.")
    if format == "coo" and shapes[0] != shapes[1]:
        raise ValueError(f"[{_OP}] Expected col and row of one length for COO, got {shapes}.")
    return parts


def balanced_share(tensor: DistTensor) -> Tensor:
    comm = tensor.get_comm()
    return tensor[_access.share_of(tensor.shape[0], comm.get_rank(), comm.get_size())]
