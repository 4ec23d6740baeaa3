"""How a text file separates its fields, and how that is told from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hopstore.io.sheets.rows import NUMBER, input_error, is_number, show
from hopstore.io.sheets.sheet import ReadOptions

WHITESPACE = " "
QUOTED = r'"[^"]*(?:""[^"]*)*"'

_NAMES = {",": "comma", "\t": "tab", ";": "semicolon", WHITESPACE: "whitespace"}
# NetworkX ends each edge with a Python dict, whose commas and spaces separate nothing.
DICT = r"\{(?:['\"0-9][^\n]*)?\}[ \t]*$"
_BEFORE_DICT = re.compile(rf"(?:([\t,;|]) *| ){DICT}")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9.]*,[0-9]+([eE][-+]?[0-9]+)?")
_TWO_NUMBERS = re.compile(rf"\s*{NUMBER} +{NUMBER}(\s|$)")


@dataclass(frozen=True)
class Dialect:
    """A delimiter (WHITESPACE: runs of spaces and tabs) with RFC 4180's quotes.

    The patterns suit both Python's `re` and Arrow's RE2.
    """

    delimiter: str
    drops_dicts: bool = False  # Whether a dict at the end of a line is cut off.

    @staticmethod
    def named(name: str, flag: str) -> "Dialect":
        known = {word: mark for mark, word in _NAMES.items()} | {r"\t": "\t", "space": WHITESPACE}
        mark = known.get(name, name)
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n':
            raise ValueError(
                f"[import] Expected {flag} to be {', '.join(_NAMES.values())} or one punctuation "
                f"mark, got {name!r}."
            )
        return Dialect(mark)

    @property
    def name(self) -> str:
        return _NAMES.get(self.delimiter, repr(self.delimiter))

    @property
    def mark(self) -> str:
        return rf"\x{ord(self.delimiter):02x}"

    @property
    def padding(self) -> str:
        return " *" if self.delimiter == "\t" else r"[ \t]*"

    @property
    def leading_fields(self) -> str:
        """Matches a row up to the start of its last field."""
        if self.delimiter == WHITESPACE:
            return rf"[ \t]*(?:{self._field}[ \t]+)*"
        return rf"(?:{self._field}{self.mark})*"

    @property
    def row(self) -> str:
        """Matches a row whose quotes are in order, with its line end."""
        optional = "?" if self.delimiter == WHITESPACE else ""
        return rf"{self.leading_fields}{self._field}{optional}\n"

    @property
    def _field(self) -> str:
        if self.delimiter == WHITESPACE:
            return rf'(?:{QUOTED}|[^ \t\n"]+)'
        bare = rf'[^{self.mark} \t\n"][^{self.mark}\n]*'
        return rf"(?:{self.padding}(?:{QUOTED}{self.padding}|{bare})?)"

    @cached_property
    def _token(self) -> re.Pattern[str]:
        if self.delimiter == WHITESPACE:
            return re.compile(rf"({QUOTED}|[^ \t\n]+)")
        quoted = rf"{self.padding}{QUOTED}{self.padding}"
        return re.compile(rf"({quoted}|[^{self.mark}]*)(?:{self.mark}|\n\Z)")

    def split(self, row: str) -> list[str]:
        """The fields of one row. For titles and comments, whose quotes may be out of order."""
        fields = [each.strip(" \t\n") for each in self._token.findall(row.rstrip("\n") + "\n")]
        return [
            each[1:-1].replace('""', '"').strip() if each[:1] == each[-1:] == '"' else each
            for each in fields
        ]


def _ends_in_brace(line: str) -> bool:
    return line.rstrip().endswith("}")


def _networkx_dialect(path: Path, lines: list[str], flag: str) -> Dialect | None:
    """The dialect of lines that mostly end in a dict: what precedes that is the delimiter."""
    found = [each for line in lines if _ends_in_brace(line) and (each := _BEFORE_DICT.search(line))]
    if 2 * len(found) < len(lines):
        return None
    if found[0][1]:
        return Dialect(found[0][1])
    dialect = Dialect(WHITESPACE, drops_dicts=True)
    # As in "1,2,see {}", where the braces are only the end of the last field.
    is_delimited = all(re.search("[,;]", each.string[: each.start()]) for each in found)
    for each in found:
        if is_delimited or len(dialect.split(each.string[: each.start()])) != 2:
            problem = (
                f"Expected two ids without spaces or commas before NetworkX's attributes, got "
                f"{show(each.string)}. Write the file with tabs between fields, or pass {flag}."
            )
            raise input_error(path, problem)
    return dialect


def _are_commas_decimal(rows: Iterable[list[str]]) -> bool:
    fields = [field.strip() for row in rows for field in row if "," in field]
    return all(map(_DECIMAL_COMMA.fullmatch, fields))


def detect_dialect(path: Path, lines: list[str], options: ReadOptions) -> Dialect:
    """Tells the delimiter from lines that are neither blank nor comments.

    A delimiter that most lines have is chosen even if their widths differ: the reader then
    reports the ragged row, where falling back to whitespace could misread all of them.
    """
    flag = f"--{options.flag('delimiter')}"
    if dialect := _networkx_dialect(path, lines, flag):
        return dialect
    lines = re.sub(QUOTED, "q", "\n".join(lines)).split("\n")
    body = lines[1:] or lines
    marks = [mark for mark in "\t;," if 2 * sum(mark in line for line in lines) >= len(lines)]
    if options.decimal == "," and "," in marks and len(marks) > 1:
        marks.remove(",")
    if not marks:
        is_piped = all("|" in line for line in lines) and (
            any(len(line.split()) == 1 for line in lines) or all(" | " in line for line in lines)
        )
        return Dialect("|" if is_piped else WHITESPACE)

    def agreement(mark: str) -> int:
        return Counter(line.count(mark) for line in lines).most_common(1)[0][1]

    def numbers(mark: str) -> float:
        fields = [field.strip() for line in body for field in line.split(mark)]
        return sum(is_number(field.replace(",", ".")) for field in fields) / len(fields)

    most = max(map(agreement, marks))
    marks = [mark for mark in marks if agreement(mark) == most]
    if marks == [";", ","] and not _are_commas_decimal(line.split(";") for line in body):
        if numbers(";") == numbers(","):
            problem = (
                "Expected one delimiter, got both commas and semicolons on its lines. "
                f"Pass {flag} comma or {flag} semicolon."
            )
            raise input_error(path, problem)
        marks.sort(key=numbers, reverse=True)
    if marks[:2] in (["\t", ","], ["\t", ";"]) and all(f"{marks[1]}\t" in line for line in lines):
        del marks[0]  # The tabs only pad.

    is_aligned = len({len(line.split()) for line in lines}) == 1
    if is_aligned and _is_spaced(path, lines, marks[0], options):
        return Dialect(WHITESPACE)
    return Dialect(marks[0])


def _is_spaced(path: Path, lines: list[str], mark: str, options: ReadOptions) -> bool:
    """Whether whitespace, which gives all lines as many fields, separates them and not `mark`."""
    body, counts = lines[1:] or lines, {line.count(mark) for line in lines}
    # As in "1 2<TAB>5", or numbers aligned with any mix of tabs and spaces.
    if all(_TWO_NUMBERS.match(line.partition(mark)[0]) for line in body):
        return True
    if len(counts) > 1 and all(is_number(word) for line in body for word in line.split()):
        return True
    if mark != "," or not _are_commas_decimal(line.split() for line in lines):
        return False
    if len(lines[0].split()) == 1:
        if options.role != "features":
            return False
        if options.decimal is None:  # Nobody writes the integers -0 and 05.
            return any(re.search(r"-0,|,0[0-9]", line) for line in lines) and max(counts) == 1
        return options.decimal == ","
    if options.decimal is not None or counts != {1}:
        return options.decimal != "."
    flag = f"--{options.flag('delimiter')}"
    problem = (
        "Expected one delimiter, got spaces and a comma that may be a decimal one on each line. "
        f"Pass {flag} comma or {flag} whitespace."
    )
    raise input_error(path, problem)
