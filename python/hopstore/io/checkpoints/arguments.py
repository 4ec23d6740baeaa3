"""Reads the tables, ranks and ids that a save or a load is given."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hopstore import _core, _gpu
from hopstore.comm import Communicator, comm_or_alone
from hopstore.io.checkpoints.manifest import WEIGHT
from hopstore.io.dataset import Dataset
from hopstore.io.sets import NodeSet
from hopstore.table import Table


@dataclass(frozen=True)
class Given:
    """A table, or an embedding with its optimizer's state."""

    source: Any
    optimizer: str | None
    tables: dict[str, Table]  # By role.
    nodes: NodeSet | None


def checked_path(op: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"[{op}] Expected path to be a string or a Path, got {path!r}.")
    if not os.fspath(path) or "\0" in os.fsdecode(path):
        raise ValueError(f"[{op}] Expected a path that is not empty and has no NUL, got {path!r}.")
    return Path(os.fsdecode(path))


def by_name(op: str, what: str, value: Any) -> dict[str, Any]:
    """Sorts by name, so that ranks agree on the order."""
    if not isinstance(value, Mapping):
        raise TypeError(f"[{op}] Expected {what} to be a dict, got a {type(value).__name__}.")
    for name in value:
        if not isinstance(name, str):
            raise TypeError(f"[{op}] Expected the names in {what} to be strings, got {name!r}.")
    return {str.__str__(name): value[name] for name in sorted(value)}


def ranks_of(op: str, tables: Any, comm: Communicator | None) -> Communicator:
    """Return `comm`, else that of the embeddings, else one of this process alone."""
    if comm is None and isinstance(tables, Mapping):
        own = [getattr(tables[name], "comm", None) for name in sorted(tables, key=str)]
        comm = next((each for each in own if each is not None), None)
    return comm_or_alone(op, comm)


def agreed(op: str, comm: Communicator, tables: Any, ids: Any) -> dict[str, Given]:
    """Collective. On return, every rank has finished its earlier work on the tables."""
    named, nodes = by_name(op, "tables", tables), by_name(op, "ids", {} if ids is None else ids)
    if unknown := [name for name in nodes if name not in named]:
        raise ValueError(
            f"[{op}] Expected the names in ids to be among those of tables, {list(named)}, got "
            f"{unknown[0]!r}."
        )
    given = {name: _given(op, name, value, nodes.get(name)) for name, value in named.items()}
    for name, each in given.items():
        for table in each.tables.values():
            ranks, rank = len(table.partition), table.core.rank
            if ranks > 1 and (rank, ranks) != (comm.rank, comm.size):
                raise ValueError(
                    f"[{op}] Expected comm to be the one that {name!r} is sharded over, where this "
                    f"is rank {rank} of {ranks}, got rank {comm.rank} of {comm.size}."
                )
            finish_kernels(op, table)
    comm.require_same(op, **{"table names": list(given)})
    for name, each in given.items():
        forms = {role: (t.dtype, t.shape, t.partition) for role, t in each.tables.items()}
        comm.require_same(op, **{f"table {name!r}": (each.optimizer, forms)})
    comm.require_same(op, **{"names in ids": [n for n in given if given[n].nodes is not None]})
    comm.core.barrier(op)
    return given


def finish_kernels(op: str, table: Table) -> None:
    """Wait for this rank's kernels, which may be reading or writing any rank's rows."""
    where = table.core.placement
    if where.gpu >= 0 or (where.pinned and _core.cuda_started()):
        gpu = _gpu.placement(op, "cuda").gpu if where.pinned else where.gpu
        _gpu.stream_for(gpu).wait(gpu)


def own_rows(table: Table) -> tuple[_core.Table, int]:
    """Return a table with this rank's rows that needs no other rank, and the first row in it."""
    if table.spans_hosts:
        return table.core.own_rows(), table.local_range.start
    return table.core, 0


def node_set(op: str, name: str, value: Any, rows: int) -> NodeSet:
    if isinstance(value, Dataset):
        if len(value.node_types) > 1:
            raise ValueError(
                f"[{op}] Expected the ids of {name!r} to be of one node type, got a dataset with "
                f"{value.node_types}. Pick one, as in ds[{value.node_types[0]!r}]."
            )
        value = value[value.node_types[0]]
    if not isinstance(value, NodeSet):
        raise TypeError(
            f"[{op}] Expected the ids of {name!r} to be a Dataset or one of its node types, got a "
            f"{type(value).__name__}."
        )
    if value.num_nodes != rows:
        raise ValueError(
            f"[{op}] Expected the ids of {name!r} to have a node for each of its {rows} rows, got "
            f"{value.num_nodes} nodes."
        )
    return value


def fingerprint(op: str, comm: Communicator, name: str, nodes: NodeSet) -> str:
    """Collective. Of the ranks that have the same file of ids, only the first reads it."""
    files = comm.core.all_gather(repr(nodes._entries.get("ids")).encode(), op)
    is_first = files.index(files[comm.rank]) == comm.rank
    found = comm.core.all_gather(nodes._fingerprint.encode() if is_first else b"", op)
    for rank, other in enumerate(found):
        if other not in (b"", found[0]):
            raise ValueError(
                f"[{op}] Expected the same node ids for {name!r} on every rank, got others on rank "
                f"{rank} than on rank 0."
            )
    return found[0].decode()


def _given(op: str, name: str, value: Any, ids: Any) -> Given:
    if isinstance(value, Table):
        optimizer, tables = None, {WEIGHT: value}
    elif all(hasattr(value, each) for each in ("tables", "optimizer", "comm")):
        optimizer, tables = str(value.optimizer), dict(value.tables())
    else:
        raise TypeError(
            f"[{op}] Expected {name!r} to be a Table or an Embedding, got a {type(value).__name__}."
        )
    if WEIGHT not in tables or not all(isinstance(each, Table) for each in tables.values()):
        raise TypeError(
            f"[{op}] Expected the tables() of {name!r} to be Tables, one of them {WEIGHT!r}, got "
            f"{tables}."
        )
    nodes = None if ids is None else node_set(op, name, ids, len(tables[WEIGHT]))
    return Given(value, optimizer, tables, nodes)
