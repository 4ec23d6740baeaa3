"""What the importer asks of a file, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hopstore.io.sheets.rows import Columns, Rows

MAX_NODES = (1 << 32) - 1  # Of one type.
MAX_WIDTH = 1 << 22  # Values in a row of features.
BATCH_BYTES = 2 << 20  # About what a batch holds, unless one row is larger.

SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Role = Literal["edges", "nodes", "features", "split"]


class NoRowsError(ValueError):
    """A file is sound but empty, which is no fault in one of several."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user settled about a file. None leaves it to the evidence."""

    role: Role = "edges"
    header: bool | None = None
    delimiter: str | None = None
    skip: int | None = None  # Lines to pass over at the top, such as a title.
    comments: bool | None = None
    encoding: str | None = None
    decimal: str | None = None  # "." or ",".
    transposed: bool | None = None  # Whether an array of edges has one in each column.
    indices: bool | None = None  # Whether JSON lists the indices that are set, not values.
    undirected: bool = False  # Whether the importer mirrors edges, so that no sheet need.
    names: Sequence[str] = ()  # Of the columns that were asked for, in folded case.

    def flag(self, name: str) -> str:
        """The flag that settles `name` for this file alone, without its dashes."""
        return name if self.role == "edges" else f"{self.role}-{name}"


@dataclass(frozen=True)
class Wanted:
    """The columns to read, by position. One may be in several groups, and `exact` then holds."""

    exact: Sequence[int] = ()
    """Ids, labels and names. From text they are strings, or int64 where that spells the same."""
    numbers: Sequence[int] = ()
    """Weights and times. From text they may also be float64, and have points for decimal commas."""
    block: Sequence[int] = ()
    """Features: as `Rows.block` if the sheet has them side by side, and else like `numbers`."""

    def positions(self) -> list[int]:
        return sorted({*self.exact, *self.numbers, *self.block})


class Sheet(ABC):
    """A file with columns. It is read once, in bounded memory: `settle_header`, then `batches`.

    Columns of a typed format keep their Arrow types and nulls, but dictionaries are decoded. Bad
    input raises ValueError, and an unreadable file OSError without an errno; both name the file.
    """

    columns: Columns

    matrix: tuple[int, int] | None = None
    """The declared shape of a sparse matrix, within `MAX_NODES`. Columns 0 and 1 are then int64
    rows and columns, from 0 and in range, and column 2, if there is one, has the values."""

    row_shape: tuple[int, ...] | None = None
    """Of an array, whose columns are a row's values in C order."""

    is_keyed = False
    """Whether the format puts an id in column 0, and its features or its split in column 1."""

    has_indices = False
    """Whether those are lists of int64: the indices of the features that are set."""

    is_bipartite = False
    """Whether the file says that sources and destinations are numbered separately."""

    is_symmetric = False
    """Whether the file says that each edge, listed once, runs both ways, and is read as listed."""

    counts_from_one = False
    """Whether the file numbers a matrix's rows from 1, as those beside it then may."""

    masks: Sequence[tuple[Path, int]] = ()
    """The masks among a split's lists with their lengths, once `batches` has ended."""

    def settle_header(  # noqa: B027
        self,
        wanted: Sequence[str | None],
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        """Decide what the first row of a text is, and name `columns`.

        Args:
            wanted: The columns that the user asked for; a name among them implies a header.
            id_columns: Where ids are, should the first row be data.
            is_known_id: Whether a value occurs as an id elsewhere.
            presume: The verdict of a caller that knows what its rows look like.
        """

    def mentions(self, value: str) -> bool:
        """Whether `value` is a whole field near the top, below the first row."""
        return any(value in row for row in self.sample)

    @property
    def sample(self) -> list[list[str]]:
        """The first few rows as text, without the header once that is settled."""
        rows = self.peek()
        count = min(len(rows), 200, max(1, 10_000 // self.columns.width))
        columns = [rows.text(i, count).to_pylist() for i in range(self.columns.width)]
        return [list(row) for row in zip(*columns, strict=True)]

    @abstractmethod
    def peek(self) -> Rows:
        """The first rows, with every column. `batches` yields them too."""

    @abstractmethod
    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        """Yield all rows, none of the batches empty. It may run on another thread.

        Raises `NoRowsError` if there are none, unless opening did or the sheet is a matrix.
        """

    @abstractmethod
    def summary(self) -> str:
        """How the file was read, as in "5 rows, Parquet". Complete once `batches` has ended."""

    def warnings(self) -> list[str]:
        """What was guessed in reading it, and may be wrong. Complete like `summary`."""
        return []

    def progress(self) -> float | None:
        """The share of the file that has been read, if that is known."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the file."""
