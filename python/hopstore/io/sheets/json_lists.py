"""JSON that maps each id to a list: the indices of the features that are set, or their values.

Such a file is often one line of any length, so it is cut into entries here, and Arrow converts the
numbers of many entries at once.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstore.io.sheets.rows import NUMBER, Columns, Rows, input_error, matches, show
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.encoding import Decoder
from hopstore.io.sheets.typed import TypedSheet, no_rows

MAX_ENTRY_CHARACTERS = 64 << 20

_BATCH_CHARACTERS = 512 << 10
_SPACE = r"[ \t\r\n]*"
_KEY = r'[^"\\\x00-\x1f]*(?:\\.[^"\\\x00-\x1f]*)*'
_BODY = r"[-+0-9.eE, \t\r\n]*"
_BLANK = re.compile(_SPACE)
_ENTRY = re.compile(rf'{_SPACE}"({_KEY})"{_SPACE}:{_SPACE}\[({_BODY})\]{_SPACE}([,}}])')
# The same in steps, to say where an entry goes wrong: what may be skipped, and what must follow.
_STEPS = [
    (_BLANK, '"', "an id in double quotes"),
    (re.compile(rf"{_KEY}(?:\\\Z)?"), '"', "the id's closing quote"),
    (_BLANK, ":", "':'"),
    (_BLANK, "[", "a list of numbers"),
    (re.compile(_BODY), "]", "a number or ']'"),
    (_BLANK, ",}", "',' or '}'"),
]
_LAYOUT = 'JSON is read only as --features, in the form {"id": [3, 17], ...}.'


@dataclass(frozen=True)
class _Text:
    """A piece of the file, and the line and character that it starts at."""

    text: str = ""
    line: int = 1
    character: int = 1

    def place(self, at: int) -> tuple[int, int]:
        if (newline := self.text.rfind("\n", 0, at)) < 0:
            return self.line, self.character + at
        return self.line + self.text.count("\n", 0, at), at - newline


class JsonLists(TypedSheet):
    is_keyed = True

    def __init__(self, stream: ByteStream, options: ReadOptions) -> None:
        if options.role != "features":
            problem = f"Expected a table or an array for --{options.role}, got JSON. {_LAYOUT}"
            raise input_error(stream.path, f"{problem} Save this as CSV or Parquet.")
        super().__init__(Columns(stream.path, 2, ("id", "features"), "row"), "JSON", 0)
        self._stream = stream
        self._decoder = Decoder(stream, options)
        self._is_told = options.indices is not None
        self._lengths: set[int] = set()  # Up to two of the lists'.
        self._start = 0
        self._entries = self._cut()
        if (first := next(self._entries, None)) is None:
            raise no_rows(stream.path)
        has_fractions = any(re.search("[.eE]", each[2]) for each in first[1])
        self.has_indices = not has_fractions if options.indices is None else options.indices
        self._head = self._rows(*first)

    def peek(self) -> Rows:
        return self._head

    def summary(self) -> str:
        kind = "lists of indices" if self.has_indices else "lists of values"
        return ", ".join([f"{super().summary()} {kind}", *self._decoder.notes()])

    def warnings(self) -> list[str]:
        guess = (
            f"{self.columns.path}: its lists are equally long, and are taken as the indices of the "
            "features that are set. If they are the values, pass --no-features-indices."
        )
        return self._decoder.warnings() + [guess] * (self._may_be_values and self._count > 1)

    def progress(self) -> float | None:
        return self._stream.progress()

    def close(self) -> None:
        self._stream.close()

    @property
    def _may_be_values(self) -> bool:
        return self.has_indices and not self._is_told and len(self._lengths) == 1

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        yield self._head
        yield from itertools.starmap(self._rows, self._entries)

    def _cut(self) -> Iterator[tuple[_Text, list[re.Match[str]]]]:
        """Yield pieces of the text, with the whole entries in each."""
        chunks = (str(each, "utf-8") for each in self._decoder.chunks())
        piece, at, state = _Text(), 0, "before"
        while True:
            rest = piece.text[at:]
            if len(rest) > MAX_ENTRY_CHARACTERS:
                expected = f"an entry of at most {MAX_ENTRY_CHARACTERS:,} characters"
                raise self._error(piece, at, f"Expected {expected}, got a longer one.")
            # Reading as much again as is left over keeps the time for a long entry linear.
            parts, needed = [rest], max(_BATCH_CHARACTERS, len(rest))
            while needed > 0 and (chunk := next(chunks, None)) is not None:
                parts.append(chunk)
                needed -= len(chunk)
            piece, at = _Text("".join(parts), *piece.place(at)), 0
            text, found = piece.text, []
            if state == "before" and (at := _skip(_BLANK, text, at)) < len(text):
                self._require(piece, at, "{", "an object")
                at, state = at + 1, "first"
            if state == "first" and (at := _skip(_BLANK, text, at)) < len(text):
                at, state = (at + 1, "after") if text[at] == "}" else (at, "within")
            while state == "within" and (entry := _ENTRY.match(text, at)):
                found.append(entry)
                at, state = entry.end(), "within" if entry[3] == "," else "after"
                if at - found[0].start() >= 2 * _BATCH_CHARACTERS:
                    yield piece, found
                    found = []
            if state == "within":
                self._require_start_of_entry(piece, at)
            elif state == "after" and (at := _skip(_BLANK, text, at)) < len(text):
                self._require(piece, at, "", "the end of the file")
            if needed > 0 and state != "after":
                problem = "Expected a closing '}', got the end of a file that is incomplete."
                raise self._error(piece, len(text), problem)
            if found:
                yield piece, found
            if needed > 0:
                return

    def _require_start_of_entry(self, piece: _Text, at: int) -> None:
        for skipped, marks, expected in _STEPS:
            if (at := _skip(skipped, piece.text, at)) == len(piece.text):
                return
            self._require(piece, at, marks, expected)
            at += 1

    def _require(self, piece: _Text, at: int, marks: str, expected: str) -> None:
        if piece.text[at] not in marks:
            got = show(piece.text[at : at + 12].partition("\n")[0] or "\n")
            raise self._error(piece, at, f"Expected {expected}, got {got}. {_LAYOUT}")

    def _rows(self, piece: _Text, entries: list[re.Match[str]]) -> Rows:
        keys = [self._unescape(piece, each) if "\\" in each[1] else each[1] for each in entries]
        bodies = pa.array([each[2].strip() or None for each in entries], pa.large_string())
        lists = pc.split_pattern(bodies, ",")
        offsets, words = lists.offsets.to_numpy(), pc.ascii_trim_whitespace(lists.flatten())

        def error(index: int, expected: str, advice: str = "") -> ValueError:
            row = int(np.searchsorted(offsets, index, "right")) - 1
            body, word = entries[row][2], words[index].as_py()
            rest = body.split(",", index - int(offsets[row]))[-1].lstrip()
            problem = f"Expected {expected}, got {show(word) if word else 'nothing'}. {advice}"
            return self._error(piece, entries[row].end(2) - len(rest), problem.strip())

        try:
            values = words.cast(pa.int64() if self.has_indices else pa.float64())
        except pa.ArrowInvalid:
            if not (numbers := matches(words, NUMBER)).all():
                raise error(int(numbers.argmin()), "a number") from None
            index = int(matches(words, "-?[0-9]{1,18}").argmin())
            advice = "If the lists hold the features' values, pass --no-features-indices."
            raise error(index, "the index of a feature", advice) from None
        if len(self._lengths) < 2:
            self._lengths.update(np.unique(np.diff(offsets))[:2].tolist())
        if self._may_be_values and len(values) and self._start + len(entries) > 1:
            ordered = np.sort(values.to_numpy().reshape(len(entries), -1))
            if (odd := (np.diff(ordered, prepend=-1) <= 0).any(axis=1)).any():
                problem = (
                    "Expected indices or values, got equally long lists of integers, some repeated "
                    "or negative, which may be either. Pass --features-indices if they are the "
                    "indices of the features that are set, or --no-features-indices."
                )
                raise self._error(piece, entries[int(odd.argmax())].start(2) - 1, problem)
        columns = {0: pa.array(keys, pa.string()), 1: pa.ListArray.from_arrays(offsets, values)}
        self._start += len(entries)
        return Rows(self.columns, columns, range(self._start - len(entries), self._start))

    def _unescape(self, piece: _Text, entry: re.Match[str]) -> str:
        try:
            return str(json.loads(f'"{entry[1]}"').encode().decode())  # Not half a surrogate pair.
        except ValueError:
            problem = f"Expected an id with valid escapes, got {show(entry[1])}."
            raise self._error(piece, entry.start(1), problem) from None

    def _error(self, piece: _Text, at: int, problem: str) -> ValueError:
        line, character = piece.place(at)
        return input_error(self.columns.path, problem, line=line, column=f"character {character}")


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
