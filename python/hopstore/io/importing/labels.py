"""Turns a column of labels into classes, whose order is known only after the last row."""

import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.workshop import Workshop
from hopstore.io.sheets.rows import MISSING, NUMBER, Columns, Rows, is_list, locate, matches, show

MAX_CLASSES = 1 << 22

_CHUNK = 1 << 20


class Labels:
    """Keeps each spelling once, and each row's code in a scratch file."""

    def __init__(self, shop: Workshop) -> None:
        self._warn = shop.report.warn
        self._codes = shop.scratch_file()
        self._code_of = {"": 0}
        self._counts = [0]
        self._firsts: list[tuple[Columns, int, int]] = []  # Of each spelling; at 0, of any.

    @property
    def is_empty(self) -> bool:
        return not self._firsts

    def add(self, rows: Rows, position: int) -> None:
        values = rows.values[position]
        if is_list(values.type):
            raise rows.error(0, position, "a class", "--targets takes several numbers a node.")
        text = rows.text(position)
        if pa.types.is_floating(values.type):
            text = pc.if_else(matches(text, "-?nan"), pa.scalar("", text.type), text)
        encoded = text.dictionary_encode()
        own = encoded.indices.to_numpy()
        _, firsts, counts = np.unique(own, return_index=True, return_counts=True)
        self._firsts = self._firsts or [(rows.columns, int(rows.lines[0]), position)]
        codes = []
        for name, row, count in zip(
            encoded.dictionary.to_pylist(), firsts.tolist(), counts.tolist(), strict=True
        ):
            codes.append(code := self._code_of.setdefault(name, len(self._code_of)))
            if code == len(self._counts):
                _require_class(rows, row, position, name, code)
                self._counts.append(0)
                self._firsts.append((rows.columns, int(rows.lines[row]), position))
            self._counts[code] += count
        self._codes.write(np.array(codes, np.int32)[own].data)

    def skip(self, count: int) -> None:
        """Add rows without a label."""
        self._counts[0] += count
        self._codes.write(bytes(4 * count))

    def write(self, writer: ArrayWriter) -> list[str]:
        """Append each row's class, -1 for none. Return the names: sorted, as numbers if all are."""
        names = list(self._code_of)
        spellings = pa.array(names, pa.large_string())
        missing, numbers = matches(spellings, MISSING), matches(spellings, NUMBER)
        if missing.all():
            problem = "Expected a label on at least one row, got none."
            raise ValueError(f"[import] {self._place(0)}: {problem}")
        if (numbers | missing).all():
            names, classes = self._integer_classes(names, numbers)
        else:
            classes = self._named_classes(names, numbers, missing)
        class_of = {name: i for i, name in enumerate(classes)}
        table = np.array([class_of.get(name, -1) for name in names], dtype=np.int64)
        self._codes.seek(0)
        while chunk := self._codes.read(4 * _CHUNK):
            writer.append(table[np.frombuffer(chunk, np.int32)])
        return classes

    def _integer_classes(
        self, names: list[str], numbers: NDArray[np.bool_]
    ) -> tuple[list[str], list[str]]:
        values: list[int | None] = [None] * len(names)
        for code in np.flatnonzero(numbers).tolist():
            # Exact, where float would merge classes above 2^53. NumPy's savetxt writes the class 1
            # as 1.000000000000000000e+00.
            if not float(names[code]).is_integer():
                raise ValueError(
                    f"[import] {self._place(code)}: Expected a class: a name or an integer, got "
                    f"{show(names[code])}. --targets takes numbers to predict."
                )
            values[code] = int(Decimal(names[code]))
        present = {value for value in values if value is not None}
        # Beside 1 alone, or other negative numbers, -1 is a class like the rest.
        if min(present) == -1 and present != {-1, 1}:
            present.remove(-1)
        self._note(
            names, np.array([each not in present for each in values]), "is taken as no label"
        )
        return [str(value) for value in values], [str(value) for value in sorted(present)]

    def _named_classes(
        self, names: list[str], numbers: NDArray[np.bool_], missing: NDArray[np.bool_]
    ) -> list[str]:
        counts = np.array(self._counts)
        if 2 * counts[numbers].sum() > counts[1:].sum():
            self._note(names, ~numbers, "is a word among numbers, and is taken as a class")
        else:
            self._note(names, missing, "is taken as a class; only an empty field means no label")
        classes = sorted(names[1:])
        if twins := _near_twins(classes):
            meaning = f"is taken as another class than {show(twins[0])}"
            self._note(names, np.array([name == twins[1] for name in names]), meaning)
        return classes

    def _note(self, names: list[str], among: NDArray[np.bool_], meaning: str) -> None:
        if codes := (1 + np.flatnonzero(among[1:])).tolist():
            self._warn(
                f"{self._place(codes[0])}: the label {show(names[codes[0]])} {meaning} "
                f"({sum(self._counts[code] for code in codes):,} of {sum(self._counts):,} rows)."
            )

    def _place(self, code: int) -> str:
        columns, line, position = self._firsts[code]
        return locate(columns.path, None, f"{columns.unit} {line}, {columns.label(position)}")


def _require_class(rows: Rows, row: int, position: int, name: str, code: int) -> None:
    if code > MAX_CLASSES:
        raise rows.error(row, position, f"at most {MAX_CLASSES:,} classes", "That is one more.")
    if name == rows.columns.name(position):
        others = [each for each in rows.values if each != position]
        if others and all(rows.values[i][row].as_py() == rows.columns.name(i) for i in others):
            raise rows.error(row, position, "a label", "The header is repeated there.")


def _near_twins(names: list[str]) -> tuple[str, str] | None:
    """Two names that differ only in letter case, Unicode form or a closing full stop."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            return other, name
    return None
