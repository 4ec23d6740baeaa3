"""Gives the nodes of one type their rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io.importing.ids import IdReader
from hopstore.io.importing.workshop import MisjudgedError, Workshop, view
from hopstore.io.manifest import Entry
from hopstore.io.sheets.rows import Columns, Rows, locate, matches

UNKNOWN = _core.no_row

_CHUNK_BYTES = 8 << 20


class Numbering:
    """Ids are labels, in order of first appearance, until `fix` makes them row numbers."""

    def __init__(self, shop: Workshop, owner: str, first_id: int | None) -> None:
        self.first_id = first_id
        self.matrix_from_one = ""  # A file that counts these nodes from 1, as others then may.
        self.declared: int | None = None
        self.declared_by = ""
        self._shop = shop
        self._map = _core.IdMap(shop.allowance)
        self._subject = f"{owner}.ids"
        self._reader = IdReader(takes_floats=self._subject not in shop.misjudged)
        self._first_listing = ""  # The first file with row numbers.
        self._has_seen_zero = False

    @property
    def count(self) -> int:
        return self._map.size if self.declared is None else self.declared

    @property
    def has_labels(self) -> bool:
        return self._map.size > 0 or self.declared is None

    def fix(self, count: int, by: object) -> None:
        """Say that there are exactly `count` nodes. Any that are listed already keep their ids."""
        if (self.declared is not None or self._map.size) and count != self.count:
            raise ValueError(
                f"[import] {by}: Expected {self.count:,} nodes, as in "
                f"{self.declared_by or 'the files before it'}, got {count:,}."
            )
        self.declared, self.declared_by = count, self.declared_by or str(by)

    def number(self, rows: Rows, positions: Sequence[int], *, add: bool) -> NDArray[np.uint32]:
        """[positions, rows] The row of each id. A new id is added, or else `UNKNOWN`."""
        found = self._find([self._reader.read(rows, each) for each in positions], add=add)
        if not self.has_labels:
            self._first_listing = self._first_listing or str(rows.columns.path)
            self._has_seen_zero = self._has_seen_zero or not found.all()
        elif add and self.declared is None and (error := self._reader.contradiction()):
            raise MisjudgedError(error, self._subject)
        if add and self.declared is not None and (unknown := found == UNKNOWN).any():
            row, column = np.argwhere(unknown.T)[0].tolist()
            raise self.unknown(rows, row, positions[column])
        return found

    def unknown(self, rows: Rows, row: int, position: int) -> ValueError:
        """The error for an id that is no node's."""
        if self.declared is None:
            return rows.error(row, position, "the id of a node")
        advice, first = f"The nodes are those of {self.declared_by}.", self.first_id or 0
        if self.has_labels:
            return rows.error(row, position, "a listed id", advice)
        if self.first_id is None and not self._has_seen_zero:
            advice += " If ids count from 1, pass --first-id 1."
        return rows.error(row, position, f"a row number in [{first}, {first + self.count})", advice)

    def knows(self, values: Sequence[str]) -> NDArray[np.bool_]:
        found = self._find([pa.array(values, pa.large_string())], add=False)[0]
        return np.asarray(found != UNKNOWN)

    def spelling(self, row: int) -> int | str:
        if not self.has_labels:
            return row + (self.first_id or 0)
        text = self._map.spellings(row, 0)[1].decode()
        return text if self._map.num_words else int(text)

    def write(self, owner: str) -> Entry | None:
        self._reader.finish(self._shop.report.warn)
        if self.has_labels and self.first_id is not None:
            self._shop.report.warn("--first-id is not used, since ids are labels, not row numbers.")
        is_open = self.first_id is None and not self._has_seen_zero
        if is_open and self.matrix_from_one and self._first_listing:
            self._shop.report.warn(
                f"{self._first_listing}: ids are taken to count from 0, though none is 0 and "
                f"{self.matrix_from_one} counts from 1. Pass --first-id 1 if they count like it, "
                "or else --first-id 0."
            )
        if self._map.size == 0 and not (self.first_id and self.count):
            return None
        if self._map.num_words == 0:
            return self._shop.draft.ids(owner, "int64", self._integers())
        if all(map(_is_uint64, self._strings())):
            chunks = (each.cast(pa.uint64()) for each in self._strings())
            return self._shop.draft.ids(owner, "uint64", chunks)
        return self._shop.draft.ids(owner, "string", self._strings())

    def _find(self, columns: list[pa.Array], *, add: bool) -> NDArray[np.uint32]:
        if self.has_labels:
            return _look_up(self._map, columns, add=add and self.declared is None)
        found = np.empty((len(columns), len(columns[0])), np.uint32)
        for out, ids in zip(found, columns, strict=True):
            if ids.type == pa.int64():
                values = ids.to_numpy()
            else:
                plain = matches(ids, "0|[1-9][0-9]{0,10}")
                values = np.full(len(ids), -1)
                values[plain] = ids.filter(pa.array(plain)).cast(pa.int64()).to_numpy()
            if self.first_id:
                values = values - self.first_id
            out[:] = values
            out[values.view(np.uint64) >= self.count] = UNKNOWN
        return found

    def _integers(self) -> Iterator[pa.Array]:
        for start in range(0, self.count, _CHUNK_BYTES // 8):
            stop = min(start + _CHUNK_BYTES // 8, self.count)
            if self.has_labels:
                yield pa.array(np.frombuffer(self._map.integers(start, stop), np.int64))
            else:
                yield pa.array(np.arange(start, stop) + (self.first_id or 0))

    def _strings(self) -> Iterator[pa.Array]:
        start = 0
        while start < self._map.size:
            offsets, text = self._map.spellings(start, _CHUNK_BYTES)
            count = len(offsets) // 8 - 1
            yield pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
            start += count


class Once:
    """Refuses a node that comes twice in some files, and says where it came first."""

    def __init__(self, shop: Workshop) -> None:
        self.count = 0
        self._seen = _core.IdMap(shop.allowance)
        self._lines = shop.scratch_file()
        self._starts: list[tuple[int, Columns]] = []

    def check(self, rows: Rows, position: int, nodes: NDArray[np.uint32]) -> None:
        codes = _look_up(self._seen, [pa.array(nodes, pa.int64())], add=True)[0]
        self.check_codes(rows, position, codes)

    def check_codes(self, rows: Rows, position: int, codes: NDArray[np.uint32]) -> None:
        """`codes` number the nodes by first appearance, so they count up until one is repeated."""
        if not self._starts or self._starts[-1][1] is not rows.columns:
            self._starts.append((self.count, rows.columns))
        self._lines.write(rows.line_numbers().data)
        repeated = codes != np.arange(self.count, self.count + len(codes))
        self.count += len(codes)
        if repeated.any():
            row = int(repeated.argmax())
            earlier = int(codes[row])
            self._lines.seek(8 * earlier)
            line = int(np.frombuffer(self._lines.read(8), np.int64)[0])
            columns = next(each for start, each in reversed(self._starts) if start <= earlier)
            place = f"{columns.unit} {line}"
            place = place if columns is rows.columns else locate(columns.path, None, place)
            raise rows.error(row, position, "each node id once", f"It is repeated from {place}.")


def _look_up(ids: _core.IdMap, columns: list[pa.Array], *, add: bool) -> NDArray[np.uint32]:
    found = np.empty((len(columns), len(columns[0])), np.uint32)
    ids.number([_buffers(each) for each in columns], add, view(found))
    return found


def _buffers(ids: pa.Array) -> tuple[Any, Any]:
    if ids.type == pa.int64():
        return view(ids.to_numpy()), None
    _, offsets, text = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    return view(bounds), view(np.frombuffer(text or b"", np.uint8))


def _is_uint64(text: pa.Array) -> bool:
    with suppress(pa.ArrowInvalid):
        text[:16].cast(pa.uint64())  # A cast is slow to fail: it goes on to the end.
        return bool(text.cast(pa.uint64()).cast(text.type).equals(text))
    return False
