"""Tables that stay on disk, behind a cache of their hot rows."""

from __future__ import annotations

from collections.abc import Sequence

from hopstore import _core
from hopstore.table import Table


def keep_on_disk(tables: Sequence[Table], nbytes: int) -> list[Table]:
    """Return read-only tables of the same files, whose caches take at most `nbytes` in all.

    `tables` are as `map_file` made them.
    """
    named = [(table.core, table._file) for table in tables]
    return [Table(core) for core in _core.keep_on_disk(named, nbytes)]
