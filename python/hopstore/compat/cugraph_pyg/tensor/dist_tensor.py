"""A table on the global communicator that is indexed like a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor

from hopstore import _checks, _core, _gpu
from hopstore.compat._warning import warn
from hopstore.compat.cugraph_pyg import _access
from hopstore.compat.cugraph_pyg.tensor import _sources
from hopstore.compat.pylibwholegraph._errors import raises_out_of_range
from hopstore.compat.pylibwholegraph.torch import _id_order, embedding, wholememory_ops
from hopstore.compat.pylibwholegraph.torch import tensor as wg
from hopstore.compat.pylibwholegraph.torch.comm import (
    WholeMemoryCommunicator,
    get_global_communicator,
)
from hopstore.pyg import indexing
from hopstore.pyg.feature_store import finish_work
from hopstore.table import Table

_Self = TypeVar("_Self", bound="DistTensor")

_MEMORY_TYPES = {"nccl": "distributed", "vmm": "continuous"}


class DistTensor:
    """A 1-D or 2-D tensor whose rows are split among all ranks. Making one is collective.

    `src` is the whole tensor, the same on every rank, or files that hold it. Without `src` it is
    zeros of `shape` and `dtype`. It is freed with its last reference, and on one host it pickles as
    a handle for reading.
    """

    _DIMS: tuple[int, ...] = (1, 2)

    def __init__(
        self,
        src: Any = None,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        backend: str = "nccl",
        *args: Any,
        file_format: str = "auto",
        expected_shape: Sequence[int] | None = None,
        last_dim_size: int | None = None,
        fail_on_dtype_mismatch: bool = False,
        columns: Any = None,
        **kwargs: Any,
    ) -> None:
        op, comm = type(self).__name__, get_global_communicator()
        with comm.native.together(op):
            if args or kwargs:
                warn(f"[{op}] The arguments {[*args, *kwargs]} are ignored.")
            self._comm: WholeMemoryCommunicator | None = comm
            self._memory_type, self._location = _memory_type(op, backend), device
            sizes = None if shape is None else self._checked_shape(shape)
            rows = None
            if src is not None and not _sources.is_file_list(src):
                rows = _sources.whole_rows(op, src)
                _compare(op, rows, sizes, dtype, fail=fail_on_dtype_mismatch)
                sizes, dtype = self._checked_shape(rows.shape), rows.dtype
            if dtype is None or (src is None and sizes is None):
                raise ValueError(
                    f"[{op}] Expected a tensor as src, files and a dtype, or a shape and a dtype, "
                    f"got src={src!r}, shape={shape} and dtype={dtype}."
                )
            kind = "none" if src is None else "files" if rows is None else "a tensor"
            comm.native.require_same(op, src=kind)
            if kind != "files":
                assert sizes is not None
                if expected_shape is not None and tuple(expected_shape) != sizes:
                    raise ValueError(
                        f"[{op}] expected_shape is {tuple(expected_shape)}, but it is {sizes}."
                    )
                width = (*sizes, 0)[1]
                if (file_format, columns) != ("auto", None) or last_dim_size not in (None, width):
                    warn(
                        f"[{op}] {file_format=}, {columns=} and {last_dim_size=} are ignored, "
                        "since src is not binary or Parquet files."
                    )
                made = self._make_zeros(sizes, dtype, partition_book)
            else:
                if last_dim_size is None and sizes is not None:
                    last_dim_size = (*sizes, 0)[1]
                made = self._make_from_files(
                    src,
                    dtype,
                    last_dim_size,
                    partition_book,
                    file_format=file_format,
                    expected_shape=expected_shape,
                    fail_on_dtype_mismatch=fail_on_dtype_mismatch,
                    columns=columns,
                )
            self._table: Table = made.table
            if rows is not None:
                self.load_from_global_tensor(rows)

    @classmethod
    def from_tensor(
        cls: type[_Self],
        tensor: Any,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        backend: str = "nccl",
    ) -> _Self:
        return cls(tensor, device=device, partition_book=partition_book, backend=backend)

    @classmethod
    def from_file(
        cls: type[_Self],
        file_path: Any,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        backend: str = "nccl",
        **kwargs: Any,
    ) -> _Self:
        return cls(
            file_path, device=device, partition_book=partition_book, backend=backend, **kwargs
        )

    @classmethod
    def _over(
        cls: type[_Self],
        table: Table,
        comm: WholeMemoryCommunicator | None,
        memory_type: str,
        location: str,
    ) -> _Self:
        """Wrap a table that exists. Not collective."""
        self = cls.__new__(cls)
        self._table, self._comm = table, comm
        self._memory_type, self._location = memory_type, location
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._table.shape

    @property
    def dim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self._table.dtype)
        return dtype

    @property
    def device(self) -> str:
        return self._location

    def get_comm(self) -> WholeMemoryCommunicator:
        if self._comm is None:
            raise ValueError(
                f"[{type(self).__name__}] Expected the tensor of a rank, got a copy of it, which "
                "can only be indexed for reading."
            )
        return self._comm

    def get_local_tensor(self, host_view: bool = False) -> Tensor:
        """Return a view of this rank's rows."""
        view: Tensor = self._tensor.get_local_tensor(host_view)[0]
        return view

    def get_local_offset(self) -> int:
        return self._table.local_range.start

    def load_from_global_tensor(self, tensor: Any) -> None:
        """Copy this rank's rows out of the whole tensor, cast to `dtype`. Collective."""
        op, comm = "load_from_global_tensor", self.get_comm().native
        with comm.together(op):
            with comm.together(op):
                rows = _sources.as_rows(op, "tensor", tensor)
                if rows.shape != self.shape:
                    raise ValueError(
                        f"[{op}] Expected the shape {self.shape}, got {tuple(rows.shape)}."
                    )
                finish_work(self._table)
            self._fill_from_whole(op, rows)

    def load_from_local_tensor(self, tensor: Any) -> None:
        """Set this rank's rows. The others see them after a barrier."""
        op = "load_from_local_tensor"
        rows = _sources.as_rows(op, "tensor", tensor)
        shape = (len(self._table.local_range), *self.shape[1:])
        if (rows.shape, rows.dtype) != (shape, self.dtype):
            raise ValueError(
                f"[{op}] Expected this rank's shape and dtype, {shape} and {self.dtype}, got "
                f"{tuple(rows.shape)} and {rows.dtype}."
            )
        if _core.has_remote_cache(self._table.core):
            raise ValueError(
                f"[{op}] Expected a table without a remote cache, whose copies would miss the "
                "write, got one with it. Scatter the rows."
            )
        self._fill(rows)

    def __getitem__(self, idx: Any) -> Tensor:
        return _access.gather(type(self).__name__, self._table, idx)

    @raises_out_of_range
    def __setitem__(self, idx: Any, val: Any) -> None:
        """Scatter `val`, cast to `dtype`. Collective unless the backend is "vmm"."""
        op = type(self).__name__
        with self._scattering():
            ids, rows = _access.pair(op, self.shape, idx, indexing.as_tensor(op, "val", val))
            self._tensor.scatter(rows.to(self.dtype), self._rows_of(op, ids))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_comm": None}

    def __copy__(self: _Self) -> _Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"

    def _describe(self) -> str:
        return f"shape={self.shape}, dtype={self.dtype}, device={self.device!r}"

    @property
    def _tensor(self) -> wg.WholeMemoryTensor:
        return wg.WholeMemoryTensor.from_table(
            self._table, self.get_comm(), self._memory_type, self._location
        )

    def _scattering(self) -> AbstractContextManager[None]:
        """Return a block that fails on all ranks, if a scatter is collective."""
        return wholememory_ops.scattering(self._tensor._inner)

    @property
    def _place(self) -> tuple[WholeMemoryCommunicator, str, str]:
        return self.get_comm(), self._memory_type, self._location

    def _make_zeros(
        self, sizes: Sequence[int], dtype: torch.dtype, cuts: Sequence[int] | None
    ) -> wg.WholeMemoryTensor:
        return wg.create_wholememory_tensor(*self._place, sizes, dtype, None, cuts)

    def _make_from_files(
        self, src: Any, dtype: torch.dtype, width: int | None, cuts: Any, **options: Any
    ) -> wg.WholeMemoryTensor:
        return wg.create_wholememory_tensor_from_filelist(
            *self._place, src, dtype, width, tensor_entry_partition=cuts, **options
        )

    def _shared_table(self, op: str) -> Table:
        """Return the table, for a reader that takes ids for its rows."""
        return self._table

    def _rows_of(self, op: str, ids: Tensor) -> Tensor:
        return ids

    def _fill_from_whole(self, op: str, rows: Tensor) -> None:
        own, core = self._table.local_range, self._table.core
        self._fill(rows[own.start : own.stop])
        _core.note_own_writes(op, core, _gpu.stream_for(core.placement.gpu))

    def _fill(self, rows: Tensor) -> None:
        self.get_local_tensor(host_view=self._location == "cpu").copy_(rows)
        finish_work(self._table)

    def _checked_shape(self, shape: Any) -> tuple[int, ...]:
        op = type(self).__name__
        sizes = tuple(_checks.integers(op, "shape", shape))
        if len(sizes) not in self._DIMS:
            dims = " or ".join(f"{dim}-D" for dim in self._DIMS)
            raise ValueError(f"[{op}] Expected a {dims} shape, got {sizes}.")
        return sizes


class DistEmbedding(DistTensor):
    """A 2-D DistTensor with a name, over a WholeMemoryEmbedding.

    Indexing takes no gradients. To train it, give `_embedding` to pylibwholegraph's optimizer and
    module. Only `get_local_tensor` and its kin show the order of `round_robin_size`.
    """

    _DIMS = (2,)
    _name: str | None = None
    # A feature store's tensor and an unpickled one have neither. The second outlives `finalize`.
    _whole: embedding.WholeMemoryEmbedding | None = None
    _reader: _core.WholeEmbedding | None = None
    _is_dealt = False

    def __init__(
        self,
        src: Any = None,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        backend: str = "nccl",
        cache_policy: Any = None,
        gather_sms: int = -1,
        round_robin_size: int = 0,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._name = name
        self._options: dict[str, Any] = {
            "cache_policy": cache_policy,
            "gather_sms": gather_sms,
            "round_robin_size": round_robin_size,
            "pad_rows": False,  # Padded rows are a view, which a store could not cache.
        }
        super().__init__(src, shape, dtype, device, partition_book, backend, **kwargs)

    @classmethod
    def from_tensor(  # type: ignore[override]
        cls,
        tensor: Any,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        name: str | None = None,
        cache_policy: Any = None,
        **kwargs: Any,
    ) -> DistEmbedding:
        kwargs.update(partition_book=partition_book, name=name, cache_policy=cache_policy)
        return cls(tensor, device=device, **kwargs)

    @classmethod
    def from_file(  # type: ignore[override]
        cls,
        file_path: Any,
        device: str = "cpu",
        partition_book: Sequence[int] | None = None,
        name: str | None = None,
        cache_policy: Any = None,
        **kwargs: Any,
    ) -> DistEmbedding:
        return cls.from_tensor(file_path, device, partition_book, name, cache_policy, **kwargs)

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._table.shape if self._whole is None else tuple(self._whole._inner.plan.shape)

    def load_from_local_tensor(self, tensor: Any) -> None:
        """Set this rank's rows, as they are stored. Collective if there is a cache policy."""
        if self._whole is None or self._whole.wmb_cache_policy is None:
            super().load_from_local_tensor(tensor)
            return
        with self.get_comm().native.together("load_from_local_tensor"):
            self._whole.drop_all_cache()
            super().load_from_local_tensor(tensor)

    def __getitem__(self, idx: Any) -> Tensor:
        op, reader = "DistEmbedding", self._reader
        if reader is None:
            return super().__getitem__(idx)
        dtype, adjust = self._table.dtype, bool(self._embedding.adjust_cache)

        def read(ids: _core.Array, stream: _core.Stream) -> _core.Array:
            return reader.gather(op, ids, dtype, adjust, stream)

        return _access.gather_by(op, self._table, self.shape[0], idx, read)

    def __getstate__(self) -> dict[str, Any]:
        self._shared_table("pickle")
        return {**super().__getstate__(), "_whole": None, "_reader": None, "_options": {}}

    @property
    def _embedding(self) -> embedding.WholeMemoryEmbedding:
        """Upstream's name for it. For a feature store's tensor, the first use is collective."""
        if self._whole is None:
            self._whole = embedding.WholeMemoryEmbedding._over("DistEmbedding", self._tensor)
        return self._whole

    def _make_zeros(
        self, sizes: Sequence[int], dtype: torch.dtype, cuts: Sequence[int] | None
    ) -> wg.WholeMemoryTensor:
        options = {**self._options, "embedding_entry_partition": cuts}
        return self._keep(embedding.create_embedding(*self._place, dtype, sizes, **options))

    def _make_from_files(
        self, src: Any, dtype: torch.dtype, width: int | None, cuts: Any, **options: Any
    ) -> wg.WholeMemoryTensor:
        options.update(self._options, embedding_entry_partition=cuts)
        return self._keep(
            embedding.create_embedding_from_filelist(*self._place, src, dtype, width, **options)
        )

    def _keep(self, whole: embedding.WholeMemoryEmbedding) -> wg.WholeMemoryTensor:
        self._whole, self._reader = whole, whole._inner.core
        self._is_dealt = _id_order.is_dealt(whole._inner)
        return whole.get_embedding_tensor()

    def _shared_table(self, op: str) -> Table:
        if self._is_dealt:
            raise NotImplementedError(
                f"[{op}] Expected a DistEmbedding whose rows are in the order of its ids, got one "
                f"with round_robin_size={self._options['round_robin_size']}."
            )
        return self._table

    def _rows_of(self, op: str, ids: Tensor) -> Tensor:
        return _id_order.rows_of(op, self._embedding._inner, ids) if self._is_dealt else ids

    def _fill_from_whole(self, op: str, rows: Tensor) -> None:
        if not self._is_dealt:
            super()._fill_from_whole(op, rows)
            return
        with _id_order.writing(op, self._embedding._inner, self._tensor) as ordered:
            own, first = ordered.get_local_tensor(host_view=True)
            own.copy_(rows[first : first + len(own)])

    def _describe(self) -> str:
        return (f"name={self._name}, " if self._name else "") + super()._describe()


def _memory_type(op: str, backend: Any) -> str:
    if backend == "nvshmem":
        raise NotImplementedError(f"[{op}] The backend 'nvshmem' is not offered. Use 'nccl'.")
    if not isinstance(backend, str) or backend not in _MEMORY_TYPES:
        raise ValueError(f"[{op}] Expected backend to be 'nccl' or 'vmm', got {backend!r}.")
    return _MEMORY_TYPES[backend]


def _compare(op: str, rows: Tensor, shape: Any, dtype: Any, *, fail: bool) -> None:
    """A tensor keeps its own shape and dtype, whatever else is passed."""
    if dtype not in (None, rows.dtype):
        text = f"[{op}] The rows of src ({rows.dtype}) do not match requested dtype {dtype}."
        if fail:
            raise ValueError(text)
        warn(f"{text} They keep theirs.")
    if shape not in (None, rows.shape):
        warn(f"[{op}] shape is ignored, since src has {tuple(rows.shape)}.")
