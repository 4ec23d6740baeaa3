"""Turns the rows of a table into batches, by the fast path wherever that takes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore.io.sheets.rows import Columns, Rows, matches
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.text import blocks
from hopstore.io.sheets.text.decimals import Decimals
from hopstore.io.sheets.text.fields import Fields
from hopstore.io.sheets.text.plain import PlainParser
from hopstore.io.sheets.text.records import Cut, Cutter, Records, content_of
from hopstore.io.sheets.text.shape import Shape

_PIECES = 4


class Body:
    """The rows that `source` has left. `note` sees the comments and blank rows among them."""

    def __init__(
        self,
        source: blocks.Blocks,
        cutter: Cutter,
        shape: Shape,
        options: ReadOptions,
        note: Callable[[Cut], None] = lambda _: None,
    ) -> None:
        self.decimals = Decimals(options, cutter.dialect.delimiter)
        self._source = source
        self._cutter = cutter
        self._shape = shape
        self._note = note

    def batches(self, columns: Columns, wanted: Wanted, top: Records) -> Iterator[Rows]:
        """Yield `top`, the rows that have been cut already, and then all others."""
        source, cutter = self._source, self._cutter
        numeric = sorted({*wanted.numbers, *wanted.block})
        integers = self._survey(top, numeric, wanted.numbers) if numeric and len(top) else []
        parser = PlainParser(columns, cutter.dialect.delimiter, wanted, integers)
        # The core would not notice a value after a trailing delimiter.
        may_be_plain = not (self._shape.trailing or cutter.dialect.drops_dicts)

        def plain(text: NDArray[np.uint8], lines: int | NDArray[np.int64]) -> Rows | None:
            if not may_be_plain:
                return None
            return parser.parse(text, lines, allow_points=self.decimals.mark == ".")

        def parse(records: Records) -> Iterator[Rows]:
            # Fields take many times the memory of their text, so a block is split first.
            for piece in records.pieces(-(-blocks.BLOCK_BYTES // _PIECES)):
                rows = plain(content_of(piece.text), piece.lines)
                yield rows or self._general(piece, columns, wanted, numeric)

        yield from parse(top)
        while len(block := source.read()):
            if not cutter.is_in_quotes and (rows := plain(block, source.line)):
                source.line += len(rows)
                yield rows
                continue
            line = source.line
            cut = cutter.cut(source.clean(block), line)
            self._note(cut)
            yield from parse(cut.rows)
        cutter.finish()

    def _survey(self, top: Records, numeric: list[int], numbers: Sequence[int]) -> list[int]:
        """Weigh the decimal mark, and return those of `numbers` that start with integers."""
        fields = Fields(top, self._cutter.dialect)
        self.decimals.survey(fields.take(numeric))
        return [i for i in numbers if matches(fields.take([i], slice(64)), "-?[0-9]+").all()]

    def _general(
        self, records: Records, columns: Columns, wanted: Wanted, numeric: list[int]
    ) -> Rows:
        fields, count = Fields(records, self._cutter.dialect), len(records)
        self._shape.check(fields, self._source)
        values = {i: fields.take([i]) for i in wanted.exact}
        if not numeric:
            return Rows(columns, values, records.lines)

        def refuse(index: int, expected: str, advice: str) -> ValueError:
            position = numeric[index // count]
            rows = Rows(columns, {position: fields.take([position])}, records.lines)
            return rows.error(index % count, position, expected, advice)

        numbers = self.decimals.convert(fields.take(numeric), count, refuse)
        block = None
        if wanted.block:
            with suppress(pa.ArrowInvalid):  # The importer then names the field, or reads "true".
                table = numbers.cast(pa.float64()).to_numpy().reshape(len(numeric), count)
                if list(wanted.block) != numeric:
                    table = table[np.searchsorted(numeric, wanted.block)]
                block = table.T
        singles = numeric if block is None else wanted.numbers
        for position, slot in zip(singles, np.searchsorted(numeric, singles).tolist(), strict=True):
            values.setdefault(position, numbers.slice(slot * count, count))
        return Rows(columns, values, records.lines, block)
