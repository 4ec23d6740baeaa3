"""PyG's FeatureStore over tables."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

import torch
import torch_geometric.data
from torch import Tensor

from hopstore import _arrays
from hopstore.comm import Communicator
from hopstore.pyg import indexing
from hopstore.pyg.ranked_store import RankedStore, largest
from hopstore.pyg.ranks import together
from hopstore.pyg.tensor_attr import TensorAttr
from hopstore.table import Table

Key = tuple[Hashable, Hashable]

PUT = "put_tensor"
GET = "get_tensor"

# A scatter to a GPU stages its rows there, so a large one goes in blocks.
_BLOCK_BYTES = 64 << 20
_BLOCK_ROWS = 4 << 20


class FeatureStore(RankedStore, torch_geometric.data.FeatureStore):  # type: ignore[misc]
    """Holds a `Table` on `device` for each group and attribute, and returns torch tensors.

    With `comm` every put is collective: each rank passes its own rows, and they are joined in rank
    order. Reads are collective only across hosts. A put that fails on one rank fails on all and
    changes nothing. On one host the store pickles as handles to the same memory, without its
    communicator.
    """

    def __init__(self, comm: Communicator | None = None, device: Any = "cpu") -> None:
        super().__init__(TensorAttr)
        self._tables: dict[Key, Table] = {}
        self._join("FeatureStore", comm, device)

    def table(self, group_name: Any, attr_name: Any) -> Table:
        """Return the table itself, for views of its rows. Raises KeyError if there is none."""
        key = _key_of("FeatureStore.table", TensorAttr(group_name, attr_name))
        if key not in self._tables:
            raise KeyError(f"[FeatureStore.table] Expected one of {list(self._tables)}, got {key}.")
        return self._tables[key]

    def put_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """Store a copy of `tensor`, or hold a `Table` as it is.

        With the index None it replaces what the key held. With any other it sets those rows: in
        place if the key exists, and else in zeros with as many rows as all ranks pass.
        """
        with self._together(PUT):
            return bool(super().put_tensor(tensor, *args, **kwargs))

    def update_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """Put. PyG's own would first remove the tensor, and with it the rows outside the index."""
        return self.put_tensor(tensor, *args, **kwargs)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Put. An index that is left out is None."""
        if type(key) is tuple and len(key) == 2:
            key = (*key, None)
        self.put_tensor(value, key)

    def _put_tensor(self, tensor: Any, attr: TensorAttr) -> bool:
        with self._together(PUT):
            key = _key_of(PUT, attr)
            table = self._stage(key, attr.index, tensor)
        self._tables[key] = table
        return True

    def _get_tensor(self, attr: TensorAttr) -> Any:
        table = self._tables.get(_key_of(GET, attr))
        return None if table is None else self._read(table, attr.index)

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        return self._tables.pop(_key_of("remove_tensor", attr), None) is not None

    def _get_tensor_size(self, attr: TensorAttr) -> torch.Size | None:
        table = self._tables.get(_key_of("get_tensor_size", attr))
        return None if table is None else torch.Size(table.shape)

    def get_all_tensor_attrs(self) -> list[torch_geometric.data.TensorAttr]:
        return [torch_geometric.data.TensorAttr(*key) for key in self._tables]

    def _read(self, table: Table, index: Any) -> Any:
        with table._checking(GET):
            ids, is_scalar = indexing.select(GET, index, len(table))
            ids = _near(table, ids)
        rows = table.gather(ids)
        return rows[0] if is_scalar else rows

    def _stage(self, key: Key, index: Any, tensor: Any) -> Table:
        """Return what the key will hold. A table that it holds now is written last, or never."""
        self._require_original(PUT)
        old = None if index is None else self._tables.get(key)
        is_whole = index is None and isinstance(tensor, Table)
        if self._comm is not None:
            self._comm.require_same(PUT, key=key, action=_action(index, old, is_whole))
        if is_whole:
            return self._adopt(tensor)
        rows = self._as_rows(tensor)
        if old is None:
            return self._create(index, rows)
        self._write(old, index, rows, is_new=False)
        return old

    def _as_rows(self, tensor: Any) -> Tensor:
        return indexing.as_tensor(PUT, "tensor", tensor)

    def _adopt(self, table: Table) -> Table:
        if self._comm is not None:
            if len(table.partition) != self._comm.size:
                raise ValueError(
                    f"[{PUT}] Expected a table that is sharded over the {self._comm.size} ranks, "
                    f"got the partition {table.partition}. Pass table.shard(comm) if each rank "
                    "has all rows, or table.local() if it has its own."
                )
            self._comm.require_same(PUT, table=(table.dtype, table.shape, table.partition))
        return table

    def _create(self, index: Any, rows: Tensor) -> Table:
        if index is not None:
            return self._spread(index, rows)
        if self._comm is None:
            return Table.from_array(rows, device=self._device)
        return Table.from_shards(rows, self._comm, self._device)

    def _spread(self, index: Any, rows: Tensor) -> Table:
        """Make a table that the ranks own evenly, with `rows` at `index` or else in rank order."""
        block = rows[None] if indexing.is_scalar(index) else rows
        if block.dim() == 0:
            raise ValueError(f"[{PUT}] Expected a tensor of rows, got one without dimensions.")
        dtype, row_shape, counts, rank = block.dtype, tuple(block.shape[1:]), [len(block)], 0
        if (comm := self._comm) is not None:
            first_rows = Table.from_shards(block[:1], comm, "cpu")  # It checks that they agree.
            dtype, row_shape = getattr(torch, first_rows.dtype), first_rows.shape[1:]
            counts, rank = [int(n) for n in comm.all_gather(b"%d" % len(block))], comm.rank
        table = Table.zeros((sum(counts), *row_shape), dtype, self._device, comm)
        if index is None:
            index = slice(*[0, *itertools.accumulate(counts)][rank : rank + 2])
        self._write(table, index, rows, is_new=True)
        return table

    def _write(self, table: Table, index: Any, rows: Tensor, *, is_new: bool) -> None:
        """Scatter, once every rank has passed all checks and finished its earlier reads."""
        hosts = table._hosts
        with together(PUT, self._comm or hosts):
            ids, rows = self._pair(table, index, rows)
            ids = _arrays.to_torch(_arrays.checked_ids(PUT, "the index", ids, len(table)))
            if not is_new:
                rows = _converted_copy(_near(table, rows), table)
                if hosts is None:
                    table.scatter(ids[:0], rows[:0])  # It refuses a table that is read-only.
                finish_work(table)
        step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES * len(table) // max(table.nbytes, 1)))
        # Across hosts each block is collective, so all ranks go on until the last has written.
        [count] = [len(ids)] if hosts is None else largest(hosts, len(ids))
        for begin in range(0, count, step):
            table.scatter(ids[begin : begin + step], _near(table, rows[begin : begin + step]))

    def _pair(self, table: Table, index: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        return indexing.pair(PUT, table.shape, index, rows)


def _key_of(op: str, attr: TensorAttr) -> Key:
    key = attr.group_name, attr.attr_name
    try:
        hash(key)
    except TypeError:
        raise TypeError(f"[{op}] Expected names that are strings or tuples, got {key}.") from None
    return key


def _action(index: Any, old: Table | None, is_whole: bool) -> str:
    if index is None:
        return "hold a table" if is_whole else "join rows without an index"
    return "put indexed rows under a new key" if old is None else f"set rows of {old.shape}"


def _near(table: Table, tensor: Tensor) -> Tensor:
    """Return `tensor` on the GPU of `table`, if that has one."""
    return tensor.to(table.device) if table.device.startswith("cuda") else tensor


def _converted_copy(rows: Tensor, table: Table) -> Tensor:
    """Return rows that `table` cannot refuse, and that no rank's write to it can change."""
    dtype = getattr(torch, table.dtype)
    if rows.dtype == dtype:
        return rows.clone()
    converted = torch.empty(rows.shape, dtype=dtype, device=rows.device)
    Table.from_array(converted, copy=False)[:] = rows
    return converted


def finish_work(table: Table) -> None:
    """Wait for reads and writes of `table` that are still queued on a GPU."""
    if table.device != "cpu" and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize(None if table.device == "pinned" else table.device)
