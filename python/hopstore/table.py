"""Rows of one shape and dtype, addressed by id."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hopstore import _arrays, _checks, _core, _gpu, _lending, _sharing, _tiers
from hopstore._arrays import ArrayLike
from hopstore._cache_stats import CacheStats
from hopstore._numpy import np
from hopstore._sizes import parse_size
from hopstore.comm import Communicator, allocating, checked_partition, require_comm

if TYPE_CHECKING:
    from numpy.typing import NDArray

_sharing.register()

_watches: weakref.WeakValueDictionary[int, ScatterWatch] = weakref.WeakValueDictionary()
_UNGUARDED = contextlib.nullcontext()


class Table:
    """Rows of one shape and dtype, held once for all processes.

    Calls release the GIL and may come from several threads. A table pickles as a handle, so a
    child process maps the same memory. One that is made with `comm` is sharded: each rank owns a
    run of rows, and reads and writes any of them without the others. If the ranks are on several
    hosts, every gather and scatter is collective instead, one thread at a time may use the tables
    and graphs of a communicator, and none pickles.
    """

    def __init__(self, core: _core.Table, *, frozen: bool = False) -> None:
        if not isinstance(core, _core.Table):
            raise TypeError("[Table] Make a table with Table.from_array or Table.zeros.")
        self._core = core
        self._frozen = frozen  # It is part of a graph.
        self._lender: Any = None  # The tensor that is borrowed, and where its memory was.
        self._address = 0
        self._gpu = core.placement.gpu
        self._in_group = self._gpu >= 0 and len(core.gpus) > 1
        hosts = _core.hosts_of(core)
        self._hosts = None if hosts is None else Communicator._of(hosts)
        self._may_move = self._gpu >= 0 and not self._in_group and hosts is None
        self._moving = threading.Lock()
        self._file = ""  # What errors call the file that it maps.

    @classmethod
    @_gpu.retry_when_full
    def from_array(cls, x: ArrayLike, copy: bool = True, device: Any = None) -> Table:
        """Make a table of the rows of `x`, which has the shape [N] or [N, ...].

        `device` is "cpu", "pinned" or a GPU, and by default that of `x`. With `copy=False` the
        table borrows `x`, whatever its strides: each sees the other's writes, and a child process
        gets a copy.
        """
        op = "Table.from_array"
        where = None if device is None else _gpu.placement(op, device)
        if copy and isinstance(x, Table) and x.cache_stats is not None:
            return x._copy_from_disk(op, where or x.core.placement)
        stream = _gpu.stream_for(-1 if where is None else where.gpu, x)
        rows = _arrays.to_core(op, "x", x, stream)
        if copy:
            return cls(_core.Table.copy_of(rows, where, stream))
        if not _arrays.is_shared_in_place(x):
            raise ValueError(
                f"[{op}] Expected copy=False to get an array in this machine's byte order, got a "
                f"{type(x).__name__} that must be copied."
            )
        if where is not None and where.gpu != rows.gpu:
            raise ValueError(
                f"[{op}] Expected copy=False to get an array on {where.name}, got one on "
                f"{_core.Placement(rows.gpu).name}."
            )
        pinned = where is not None and where.pinned
        table = cls(_core.Table.borrow(rows, _arrays.is_writable(x), pinned))
        if _arrays.is_tensor(x):
            if rows.gpu < 0:
                _lending.forbid_resizing(x)
            table._lender, table._address = x.detach(), x.data_ptr()
        elif rows.gpu >= 0:
            stream.wait(rows.gpu)  # It was handed to this stream alone, and any may read the table.
        return table

    @classmethod
    def zeros(
        cls,
        shape: int | Sequence[int],
        dtype: Any = "float32",
        device: Any = "cpu",
        comm: Communicator | None = None,
        partition: Sequence[int] | None = None,
    ) -> Table:
        """Make a table of zeros. `dtype` is a name, or a NumPy or torch dtype.

        The memory is taken now: a table that does not fit raises MemoryError here, never later.
        With `comm` it is collective. `partition` is each rank's number of rows; by default each in
        turn takes ceil(rows / ranks), or what is left.
        """
        op = "Table.zeros"

        def make() -> Table:
            counts = checked_partition(op, comm, partition)
            where, name = _gpu.placement(op, device), _arrays.dtype_name(dtype)
            sizes = _checks.integers(op, "shape", shape if isinstance(shape, Iterable) else [shape])
            stream = _gpu.stream_for(where.gpu)
            if comm is None:
                return cls(_core.Table.zeros(sizes, name, where, stream))
            return cls(_core.zeros_on_ranks(op, comm.core, sizes, name, where, counts, stream))

        return allocating(op, comm, make)

    @classmethod
    def from_shards(cls, rows: ArrayLike, comm: Communicator, device: Any = None) -> Table:
        """Join each rank's `rows` in rank order, each owned by its rank. Collective.

        The ranks that have any must agree on the dtype and the shape of a row.
        """
        op = "Table.from_shards"

        def make() -> Table:
            where = None if device is None else _gpu.placement(op, device)
            stream = _gpu.stream_for(-1 if where is None else where.gpu, rows)
            own = _arrays.to_core(op, "rows", rows, stream)
            where = where or _core.Placement(own.gpu)
            return cls(_core.join_on_ranks(op, comm.core, own, where, stream))

        return allocating(op, require_comm(op, comm), make)

    @classmethod
    def from_files(
        cls,
        paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        dtype: Any = None,
        width: int | None = None,
        device: Any = "cpu",
        comm: Communicator | None = None,
        partition: Sequence[int] | None = None,
        columns: str | Sequence[str] | None = None,
    ) -> Table:
        """Read the rows of raw, `.npy` or Parquet files, in the order given.

        Raw files need `dtype` and `width`, where 0 makes a 1-D table. Other files are converted to
        `dtype` and checked against `width`, if given. `columns` chooses among a Parquet file's.
        With `comm` it is collective, and each rank reads only the rows that it will own.
        """
        from hopstore.io.table_files import table_from_files

        return table_from_files(
            paths,
            dtype=dtype,
            width=width,
            columns=columns,
            device=device,
            comm=comm,
            partition=partition,
        )

    def shard(
        self, comm: Communicator, partition: Sequence[int] | None = None, device: Any = None
    ) -> Table:
        """Return a sharded copy of a table that is the same on every rank. Collective.

        Each rank reads only the rows that it will own. `device` is by default this table's.
        """
        op = "Table.shard"

        def make() -> Table:
            counts = checked_partition(op, comm, partition)
            where = self.core.placement if device is None else _gpu.placement(op, device)
            stream = _gpu.stream_between(self._gpu, where)
            return Table(_core.copy_to_ranks(op, comm.core, self.core, where, counts, stream))

        return allocating(op, require_comm(op, comm), make)

    @property
    def core(self) -> _core.Table:
        """The native table, for the package's own use."""
        lender = self._lender
        if lender is not None and lender.data_ptr() != self._address:
            # torch moves a tensor's memory when it shares it with a process.
            moved = Table.from_array(lender, copy=False)
            self._core, self._address = moved._core, moved._address
        return self._core

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape)

    @property
    def dtype(self) -> str:
        """The dtype's name, such as "float32"."""
        return self._core.dtype

    @property
    def nbytes(self) -> int:
        return self._core.nbytes

    @property
    def device(self) -> str:
        """Where the rows are: "cpu", "pinned" or such as "cuda:0", also if tiered."""
        return self.core.placement.name

    @property
    def devices(self) -> tuple[str, ...]:
        """The GPUs over which the hot rows are divided, or else `device` alone."""
        return tuple(_core.Placement(gpu).name for gpu in self._core.gpus) or (self.device,)

    @property
    def rows_on_gpu(self) -> int:
        """All rows, none, or a tiered table's hot ones."""
        return self._core.rows_on_gpu

    @property
    def cache_stats(self) -> CacheStats | None:
        """The counters of a table that stays on disk, which its views share; else None."""
        disk = _core.on_disk(self._core)
        return None if disk is None else CacheStats(*disk.stats())

    def _copy_from_disk(self, op: str, where: _core.Placement) -> Table:
        return Table(_core.copy_table(op, self.core, where, _gpu.stream_for(where.gpu)))

    @property
    def partition(self) -> tuple[int, ...]:
        """How many rows each rank owns. A table that is not sharded has one rank."""
        return tuple(end - begin for begin, end in itertools.pairwise(self._core.rank_offsets))

    @property
    def local_range(self) -> range:
        """The rows that this rank owns."""
        return range(*self._core.rank_offsets[self._core.rank :][:2])

    @property
    def spans_hosts(self) -> bool:
        """Whether it is sharded across hosts, so that reads and writes are collective."""
        return self._hosts is not None

    @property
    def cached_remote_rows(self) -> int:
        """How many rows of other hosts this host has copies of."""
        return _core.num_cached_rows(self._core)

    def cache_remote(self, nbytes: int | str, order: ArrayLike) -> None:
        """Keep on each host copies of the first rows in `order` that other hosts own. Collective.

        They take at most `nbytes` a host. Only scatters update them: a `local()` view from before
        this call stays writable, and other hosts miss its writes. On one host it does nothing.
        """
        op = "Table.cache_remote"
        with self._checking(op):
            count = parse_size(op, "nbytes", nbytes) // _core.bytes_per_cached_row(self._core)
            stream = self._stream_for(order)
            listed = _arrays.to_core(op, "order", order, stream)
        if self.spans_hosts:
            _core.cache_remote_rows(self._core, listed, min(count, len(self)), stream)

    def _checking(self, op: str) -> contextlib.AbstractContextManager[Any]:
        """Tell the ranks that wait in a collective call what is wrong with this one's arguments."""
        return _UNGUARDED if self._hosts is None else self._hosts._checking(op)

    def view(self, rows: slice | None = None, columns: slice | None = None) -> Table:
        """Return a table over some of the same rows and columns. Rows keep their owners."""
        op = "Table.view"
        if self._lender is not None:
            raise ValueError(f"[{op}] Expected a table that borrows no tensor. Slice the tensor.")
        core = self._another_handle()
        for axis, part in enumerate((rows, columns)):
            if part is None:
                continue
            if not isinstance(part, slice) or part.step not in (None, 1):
                raise TypeError(f"[{op}] Expected a slice without a step, got {part!r}.")
            if axis >= len(self.shape):
                raise ValueError(f"[{op}] Expected a table with columns, got shape {self.shape}.")
            begin, end, _ = part.indices(self.shape[axis])
            core = core.slice(axis, begin, max(begin, end))
        return Table(core, frozen=self._frozen)

    def _another_handle(self) -> _core.Table:
        """Return a core of the same rows, which the core counts among their holders."""
        with self._in_place():
            core = self.core
            return core.owned_as(core.rank_offsets, core.rank)

    @_gpu.retry_when_full
    def to(self, device: Any, non_blocking: bool = False) -> Table:
        """Return this table if all of it is on `device`, and else a copy there, not sharded.

        It is complete on return, also with `non_blocking`, which PyG's `Data.to` passes.

        A table across hosts whose shards are on `device` is returned as it is, still sharded. To
        another device it is collective, and each rank gets all rows, as from `table[:]`.
        """
        where = _gpu.placement("Table.to", device)
        if self.device == where.name and (self._core.is_flat or self.spans_hosts):
            return self
        return Table(self.core.to(where, _gpu.stream_between(self._gpu, where)))

    def tiered(
        self,
        share: float | None = None,
        nbytes: int | None = None,
        order: ArrayLike = None,
        device: Any = "cuda",
    ) -> Table:
        """Return a copy with its hot rows on a GPU and the rest pinned. Ids keep their meaning.

        Give either the `share` of rows that are hot, or the `nbytes` that a GPU may hold. `order`
        lists rows, hottest first; those that it leaves out follow in their own order. It costs 8
        bytes a row on a GPU, which `nbytes` includes.

        `device` may list GPUs with peer access. They get equal runs of the hot rows, the last also
        what is left over, and each can read all rows.
        """
        count = max(len(device), 1) if isinstance(device, list | tuple | range) else 1
        hot = _tiers.hot_rows(self._core, share, nbytes, ordered=order is not None, num_gpus=count)
        gpus = _tiers.gpus_of(device)
        if order is not None:
            order = np.asarray(_arrays.checked_ids(_tiers.OP, "order", order, len(self)))
        return self._tiered(gpus, hot, order)

    @_gpu.retry_when_full
    def _tiered(self, gpus: int | list[int], hot: int, order: NDArray[np.int64] | None) -> Table:
        first = gpus if isinstance(gpus, int) else gpus[0]
        core = (self if self._gpu in (-1, first) else self.to("cpu")).core
        listed = None if order is None else _arrays.to_core(_tiers.OP, "order", order)
        stream = _gpu.stream_for(first)
        if isinstance(gpus, int):
            return Table(core.tiered(gpus, hot, listed, stream))
        return Table(core.tiered_over(gpus, hot, listed, stream))

    def seen_from(self, device: Any) -> Table:
        """Return the same rows with another of `devices` as their `device`, for a loader there."""
        gpu = _gpu.placement("Table.seen_from", device).gpu
        return self if 0 <= gpu == self._gpu else Table(self.core.seen_from(gpu))

    def _stream_for(self, *arrays: Any) -> _core.Stream:
        gpu = _gpu.gpu_of(arrays, self._gpu) if self._in_group else self._gpu
        return _gpu.stream_for(gpu, *arrays)

    def _in_place(self) -> contextlib.AbstractContextManager[Any]:
        """Keep the rows from moving, which they do when they are first sent to a process.

        A forked child, which has no GPU, may have inherited the lock held.
        """
        return self._moving if self._may_move and _core.num_gpus() else _UNGUARDED

    @_gpu.retry_when_full
    def gather(self, ids: ArrayLike, out: ArrayLike = None, dtype: Any = None) -> ArrayLike:
        """Return the rows `ids`, as the kind of array that `ids` is and on its device, or in `out`.

        Values are converted to `dtype`, or to that of `out`. An id that is not a row raises
        IndexError and leaves `out` as it was; negative ids do not count from the end.
        """
        op = "gather"
        with self._checking(op):
            wanted = None if dtype is None else _arrays.dtype_name(dtype)
            stream = self._stream_for(ids, out)
            checked = _arrays.to_core(op, "ids", ids, stream)
            target = None if out is None else _output(op, out, wanted, stream)
        if target is None:
            return _arrays.converter_like(ids, stream)(self.core.gather(checked, wanted, stream))
        self.core.gather_into(checked, target, stream)
        if _gpu.is_cupy(out) and _arrays.is_tensor(ids):
            stream.wait(target.gpu)  # It may be torch's, which CuPy knows nothing of.
        _arrays.note_write(out)
        return out

    @_gpu.retry_when_full
    def aggregate(
        self, ids: ArrayLike, offsets: ArrayLike, reduce: str = "mean", weights: ArrayLike = None
    ) -> ArrayLike:
        """Return the "sum", "mean" or "max" of the rows of each `ids[offsets[i]:offsets[i + 1]]`.

        An empty segment gives zeros. `weights` has a factor for each id; a mean still divides by
        the number of rows. The result is of the kind and on the device of `ids`, and is float32, or
        float64 if that cannot hold the table's values.
        """
        with self._checking("aggregate"):
            stream = self._stream_for(ids, offsets, weights)
            arguments = _segments(ids, offsets, reduce, weights, stream)
        return _arrays.converter_like(ids, stream)(self.core.aggregate(*arguments, stream))

    @_gpu.retry_when_full
    def scatter(self, ids: ArrayLike, rows: ArrayLike) -> None:
        """Set row `ids[i]` to `rows[i]`. Of repeated ids the last wins.

        A float table rounds what it gets; any other refuses a value that it cannot hold. A refused
        call writes nothing.
        """
        op = "scatter"
        if self._frozen:
            raise ValueError(f"[{op}] Expected a writable table, got one that is part of a graph.")
        with self._checking(op):
            stream = self._stream_for(ids, rows)
            listed = _arrays.to_core(op, "ids", ids, stream)
            arrays = listed, _arrays.to_core(op, "rows", rows, stream)
        with self._in_place():
            self.core.scatter(*arrays, stream)
        self._note_scatter()

    def _note_scatter(self) -> None:
        _arrays.note_write(self._lender)
        for reference in _watches.valuerefs():
            if (watch := reference()) is not None and watch.table.core.overlaps(self.core):
                watch.count += 1

    def local(self) -> ArrayLike:
        """Return a view of this rank's rows: a NumPy array, or on a GPU a torch tensor.

        The view outlives the table. Writes to a view of a stored dataset never reach its files.
        That of a table that stays on disk is read-only, and maps the file without the cache. So
        that no copy goes stale, one that is taken after `cache_remote` is read-only too.
        """
        if self.spans_hosts:
            is_copied = _core.has_remote_cache(self._core)  # The copies would miss a write.
            return Table(self._core.own_rows(), frozen=self._frozen or is_copied).whole()
        own = self.local_range
        return (self if len(own) == len(self) else self.view(slice(own.start, own.stop))).whole()

    def whole(self) -> ArrayLike:
        """Return the same kind of view of all rows, also those of other ranks."""
        core = self.core
        if self._gpu >= 0:
            torch = _checks.require_module("Table.local", "torch", extra="torch")
            return torch.from_dlpack(self) if self._lender is None else self._lender.detach()
        view = _arrays.to_numpy(core.whole())
        if self._frozen or not core.region.writable:
            view.flags.writeable = False
        return view

    def __getitem__(self, ids: ArrayLike) -> ArrayLike:
        """Gather. An integer gives one row, and a slice a copy of its rows."""
        if _is_scalar(ids):
            return self.gather(_as_one_row(ids))[0]
        return self.gather(self._expand("gather", ids))

    def __setitem__(self, ids: ArrayLike, rows: ArrayLike) -> None:
        """Scatter, with the indices that reading takes."""
        if _is_scalar(ids):
            self.scatter(_as_one_row(ids), _as_one_row(rows))
        else:
            self.scatter(self._expand("scatter", ids), rows)

    def _expand(self, op: str, ids: ArrayLike) -> ArrayLike:
        if not isinstance(ids, tuple | slice):
            return ids
        with self._checking(op):
            if isinstance(ids, tuple):
                raise TypeError(f"[Table] Expected an index of rows alone, got {len(ids)} indices.")
            return np.arange(*ids.indices(len(self)))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._gpu >= 0:
            raise TypeError(
                f"[Table] Expected a table in host memory for NumPy, got one on {self.device}. "
                "Copy it with table.to('cpu')."
            )
        return np.array(self.whole(), dtype) if copy else np.asarray(self.whole(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if self.cache_stats is not None:
            raise BufferError(
                "[dlpack] Expected a writable table, got one that stays on disk. Gather its rows, "
                "or copy it with Table.from_array."
            )
        if not self.core.region.writable:
            raise BufferError("[dlpack] Expected a writable table, got one that is read-only.")
        if self._gpu >= 0 and self._lender is not None:
            with sys.modules["torch"].cuda.device(self._gpu):
                return self._lender.__dlpack__(**options)  # torch may still be writing it.
        with self._in_place():
            return _arrays.DLPackExport(self.core.whole()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _arrays.DLPackExport(self.core.whole()).__dlpack_device__()

    def __repr__(self) -> str:
        place = "" if self.device == "cpu" else f", device={self.device}"
        place += f", devices=({', '.join(self.devices)})" if self._in_group else ""
        tiers = "" if self._core.is_flat else f", rows_on_gpu={self.rows_on_gpu}"
        tiers = tiers if self._hosts is None else f", hosts={self._hosts.num_hosts}"
        cache = "" if (stats := self.cache_stats) is None else f", cache={stats.nbytes}"
        return f"Table(shape={self.shape}, dtype={self.dtype}{place}{tiers}{cache})"

    def __copy__(self) -> Table:
        twin = Table(self._core)
        twin.__dict__.update(self.__dict__)
        twin._core, twin._address = self._another_handle(), self._address
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Table:
        core = self.core
        require_one_host("deepcopy", self)
        if self.cache_stats is not None:
            return self._copy_from_disk("deepcopy", core.placement)
        if not core.is_flat:
            gpus, order = core.gpus if self._in_group else self._gpu, _tiers.order_of("copy", core)
            return self._tiered(gpus, self.rows_on_gpu, order).seen_from(self._gpu)
        return Table(_core.Table.copy_of(core.whole(), core.placement, _gpu.stream_for(self._gpu)))

    def __reduce__(self) -> tuple[Any, ...]:
        from hopstore import _pickling

        return _pickling.reduce(self)


_sharing.register_on_gpu(Table, "send_table")


def map_file(fd: int, *, name: str, offset: int, shape: Sequence[int], dtype: str) -> Table:
    """Map the C-order rows at `offset` in an open file, copy-on-write. Duplicates `fd`."""
    start = _checks.integer("open", f"the offset into {name}", offset)
    extents = _checks.integers("open", f"the shape of {name}", shape)
    table = Table(_core.Table.map_file(fd, name, start, extents, dtype))
    table._file = name
    return table


class ScatterWatch:
    """Counts this process's scatters to any table over the memory of `table`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.count = 0
        _watches[id(self)] = self


def require_one_host(op: str, table: Table) -> None:
    if table.spans_hosts:
        raise TypeError(
            f"[{op}] Expected a table whose rows are all on this host, got {table}. Only its ranks "
            "can read it, together and on one thread each. A loader needs no worker processes for "
            "that, unless it has worker_init_fn, filter_per_worker=True or steps of its own."
        )


def aggregate_array(
    rows: _core.Array, ids: Any, offsets: Any, reduce: str, weights: Any, stream: _core.Stream
) -> _core.Array:
    """Return `Table.aggregate` of an array that is no table."""
    table = _core.Table.borrow(rows, False, False)
    return table.aggregate(*_segments(ids, offsets, reduce, weights, stream), stream)


def _segments(
    ids: Any, offsets: Any, reduce: Any, weights: Any, stream: _core.Stream
) -> tuple[_core.Array, _core.Array, _core.Reduce, _core.Array | None]:
    op = "aggregate"
    if not isinstance(reduce, str) or reduce not in _core.Reduce.__members__:
        raise ValueError(f"[{op}] Expected reduce to be 'sum', 'mean' or 'max', got {reduce!r}.")
    return (
        _arrays.to_core(op, "ids", ids, stream),
        _arrays.to_core(op, "offsets", offsets, stream),
        _core.Reduce[reduce],
        None if weights is None else _arrays.to_core(op, "weights", weights, stream),
    )


def _output(op: str, out: ArrayLike, dtype: str | None, stream: _core.Stream) -> _core.Array:
    if not _arrays.is_writable(out) or getattr(out, "requires_grad", False):
        raise ValueError(
            f"[{op}] Expected out to be a writable NumPy or CuPy array or a tensor that "
            f"needs no gradient, got a {type(out).__name__} that is neither."
        )
    target = _arrays.to_core(op, "out", out, stream)
    if dtype not in (None, target.dtype):
        raise TypeError(f"[{op}] Expected out to have the dtype {dtype}, got {target.dtype}.")
    return target


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int) or getattr(value, "ndim", None) == 0


def _as_one_row(value: Any) -> ArrayLike:
    return value[None] if hasattr(value, "shape") else [value]


def _from_bits(*contents: Any) -> Table:
    """Pickles that earlier releases wrote name this."""
    from hopstore import _pickling

    return _pickling.from_bits(*contents)
