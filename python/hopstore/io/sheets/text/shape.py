"""How many fields a table's rows have, and the error for one that has another number."""

from dataclasses import dataclass

import numpy as np

from hopstore.io.sheets.rows import input_error, show
from hopstore.io.sheets.text.blocks import Blocks
from hopstore.io.sheets.text.fields import Fields


@dataclass(frozen=True)
class Shape:
    width: int
    expected: str  # For the message, as in "2 comma-separated fields, as on line 1".
    advice: str = ""
    counts: range | None = None  # Numbers of fields that are all fine, as in KONECT's files.
    trailing: int = 0  # Delimiters at the end of most rows.
    any_trailing: bool = False
    """Whether a single row may have those. Elsewhere they can mean that an unquoted delimiter has
    pushed a value into a last column that was empty."""

    def check(self, fields: Fields, blocks: Blocks, *, start: int = 0) -> None:
        """Refuse the first ragged row from `start` on."""
        counts, width = fields.counts, self.width
        if self.counts is not None:
            is_sound = (counts >= self.counts.start) & (counts < self.counts.stop)
        elif not self.trailing and (counts[start:] == width).all():
            return
        else:
            filled = fields.filled()
            is_sound = (counts == width + self.trailing) & (filled <= width)
            is_sound |= (filled == width) & ((counts == width) | self.any_trailing)
        if is_sound[start:].all():
            return
        row = start + int(np.argmin(is_sound[start:]))
        count, line = int(counts[row]), int(fields.records.lines[row])
        advice = self.advice
        if blocks.lacks_last_line_end and line == blocks.line - 1 and count <= width:
            advice = "The file ends there without a line end, so it may be incomplete."
        text = show(fields.records.text[row].as_py().strip())
        problem = f"Expected {self.expected}, got {count}: {text}. {advice}".strip()
        raise input_error(blocks.path, problem, line=line, column=f"column {min(count, width)}")
