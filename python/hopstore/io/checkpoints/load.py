"""`hopstore.load_checkpoint`: every rank checks all that it will read, and only then writes."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from hopstore import _core, _gpu
from hopstore.comm import Communicator
from hopstore.io.checkpoints import arguments
from hopstore.io.checkpoints.blocks import Reader
from hopstore.io.checkpoints.checkpoint import Checkpoint
from hopstore.io.checkpoints.manifest import CHECKPOINT
from hopstore.io.folder import read_folder
from hopstore.table import Table

_OP = "load_checkpoint"


def load_checkpoint(
    path: str | os.PathLike[str],
    tables: Mapping[str, Any],
    *,
    comm: Communicator | None = None,
    ids: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """Fill `tables`, which has some or all of the saved names, and return the checkpoint.

    Collective with `comm`, which by default is that of the embeddings. The ranks and the partition
    may differ from those that saved. `ids` gives for some names the Dataset or NodeSet that they
    must have been saved with. An Embedding drops its gradients; a Table may take an embedding's
    weights. Whatever is refused raises on all ranks, before any row changes.
    """
    ranks = arguments.ranks_of(_OP, tables, comm)
    with ranks.together(_OP):
        with ranks.together(_OP):
            where = arguments.checked_path(_OP, path)
            given = arguments.agreed(_OP, ranks, tables, ids)
            checkpoint = read_folder(where, _OP, Checkpoint, CHECKPOINT)
            _require_same_checkpoint(ranks, checkpoint)
            pairs = [pair for item in given.items() for pair in _matched(checkpoint, *item)]
            for name, each in given.items():
                if each.nodes is not None:
                    found = arguments.fingerprint(_OP, ranks, name, each.nodes)
                    checkpoint._require_ids(_OP, name, found)
            for table, reader in pairs:
                reader.check(_OP, table.local_range)

        with ranks.together(_OP):
            for table, reader in pairs:
                with table._in_place():
                    reader.fill(_OP, table.local_range, *arguments.own_rows(table))
                arguments.finish_kernels(_OP, table)
        for table, _ in pairs:
            _core.note_own_writes(_OP, table.core, _gpu.stream_for(table.core.placement.gpu))
            table._note_scatter()
        for each in given.values():
            if hasattr(each.source, "zero_grad"):
                each.source.zero_grad()
    return checkpoint


def _require_same_checkpoint(comm: Communicator, checkpoint: Checkpoint) -> None:
    """The manifest has every checksum, so copies of one checkpoint are the same."""
    opened = comm.core.all_gather(hashlib.sha256(checkpoint._text).digest(), _OP)
    for rank, other in enumerate(opened):
        if other != opened[0]:
            raise ValueError(
                f"[{_OP}] {checkpoint.path}: Expected every rank to find the same checkpoint, got "
                f"another on rank {rank} than on rank 0. Either they do not share the folder, or "
                "it was just replaced."
            )


def _matched(
    checkpoint: Checkpoint, name: str, given: arguments.Given
) -> list[tuple[Table, Reader]]:
    saved, readers = checkpoint._saved(_OP, name), checkpoint._readers[name]
    start = f"[{_OP}] {checkpoint.path}: Expected"
    if given.optimizer not in (None, saved.optimizer):
        found = "a plain table" if saved.optimizer is None else f"one with {saved.optimizer!r}"
        raise ValueError(
            f"{start} {name!r} to be saved as an embedding with the optimizer {given.optimizer!r}, "
            f"got {found}."
        )
    if given.optimizer is not None and set(given.tables) != set(readers):
        raise ValueError(
            f"{start} {name!r} to be saved with {list(given.tables)}, got {list(readers)}."
        )
    for role, table in given.tables.items():
        what = repr(name) if given.optimizer is None else f"the {role} of {name!r}"
        stored = readers[role].stored
        if (table.dtype, table.shape) != (stored.dtype, stored.shape):
            raise ValueError(
                f"{start} {what} to be saved as {table.dtype} {list(table.shape)}, got "
                f"{stored.dtype} {list(stored.shape)}."
            )
        if not _is_writable(table):
            raise ValueError(f"[{_OP}] Expected {what} to be writable, got a read-only table.")
    return [(table, readers[role]) for role, table in given.tables.items()]


def _is_writable(table: Table) -> bool:
    if table._frozen or table.cache_stats is not None:
        return False
    own, _ = arguments.own_rows(table)
    return not own.is_flat or own.region.writable
