"""Reads `--features`: rows in the nodes' order, a sparse matrix, or rows or indices by id."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.numbering import Numbering, Once
from hopstore.io.importing.numbers import BlockReader, is_numeric, read_numbers, require_width
from hopstore.io.importing.parts import Parts, guess, like_first, names_in
from hopstore.io.importing.placing import EntryPlacer, RowPlacer
from hopstore.io.importing.plan import Files, NodePlan
from hopstore.io.importing.roles import features_id_column, index_columns
from hopstore.io.importing.workshop import Workshop
from hopstore.io.sheets.rows import Columns, Rows, input_error, show
from hopstore.io.sheets.sheet import MAX_NODES, MAX_WIDTH, Sheet, Wanted

FREE_VALUES = 1 << 27
VALUES_FOR_ONE = 1 << 16


class FeatureImport:
    """`read_bare` comes before the edges, as it may fix the nodes, and `read_by_id` after them."""

    def __init__(
        self, plan: NodePlan, files: Files, shop: Workshop, owner: str, dtype: str | None
    ) -> None:
        self.num_rows = self._num_values = 0  # That were read. An entry is a row.
        self._plan = plan
        self._shop = shop
        self._owner = owner
        self._parts = Parts(files, shop, [plan.features_id, *names_in(plan.feature_columns)])
        self._blocks = BlockReader(
            dtype, "--feature-columns chooses the columns that are features."
        )
        self._writer: ArrayWriter | None = None
        self._first: tuple[Columns, list[int]] | None = None
        self._kind = self._path = ""
        self._settled: Sheet | None = None
        self._count = self._width = 0
        self._entries: EntryPlacer | None = None
        self._rows: RowPlacer | None = None

    def read_bare(self, numbering: Numbering, mentioned: Callable[[str], bool]) -> None:
        """Read the files if their rows are in the nodes' order, and say how many there are."""
        if self._parts.first is None or self._id_of(self._parts.first, numbering, mentioned):
            return
        self._parts.read(lambda sheet: self._read_sheet(sheet, numbering, None))
        if self._count > MAX_NODES:
            raise input_error(self._path, f"Expected at most {MAX_NODES:,} rows, got more.")
        if not numbering.has_labels or numbering.count == 0:
            numbering.fix(self._count, self._path)
        elif self._count != numbering.count:
            problem = (
                f"Expected a row for each of the {numbering.count:,} listed nodes, got "
                f"{self._count:,}."
            )
            raise input_error(self._path, problem)

    def read_by_id(self, numbering: Numbering) -> None:
        if self._parts.first is None:
            return
        once, before = Once(self._shop), numbering.count
        self._parts.read(lambda sheet: self._read_sheet(sheet, numbering, once))
        warn, total = self._shop.report.warn, numbering.count
        if total > before:
            first = show(numbering.spelling(before))
            warn(f"{self._path}: {total - before:,} ids are in no other file, first {first}.")
        if once.count < total:
            warn(f"{self._path}: {total - once.count:,} of {total:,} nodes get zero features.")
        self._count = total

    def write(self) -> ArrayWriter:
        """The writer of `x`, which may lack rows at its end."""
        if self._count * self._width > max(FREE_VALUES, VALUES_FOR_ONE * self._num_values):
            problem = (
                f"Expected at most {FREE_VALUES:,} values, or {VALUES_FOR_ONE:,} for each that is "
                f"listed, got {self._count:,} x {self._width:,} for {self._num_values:,}. Features "
                "are stored dense."
            )
            raise input_error(self._path, problem)
        if self._entries is not None:
            if self._width == 0:
                raise input_error(self._path, "Expected at least one feature, got none.")
            self._writer = self._start(self._blocks.dtype or "float32", (self._width,))
            self._entries.write(self._writer, self._count, self._path)
        elif self._rows is not None:
            self._rows.write()
        assert self._writer is not None  # Some file had rows, or `Parts` would have raised.
        return self._writer

    def _id_of(
        self, sheet: Sheet, numbering: Numbering, mentioned: Callable[[str], bool]
    ) -> list[int]:
        """Settle the header, and return the column of ids, if there is one."""
        given = self._plan.features_id
        if sheet is not self._settled:
            self._parts.settle_header(
                sheet,
                [guess(sheet, given, "--features-id", 0)] if given != "" else [],
                lambda value: bool(numbering.knows([value])[0]) or mentioned(value),
            )
            self._settled = sheet
        if sheet.matrix is not None or given == "":
            return []
        if given is not None:
            return [sheet.columns.find(given, "--features-id")]
        if self._kind == "bare rows":
            return []
        return features_id_column(sheet, is_expected=bool(self._kind))

    def _read_sheet(self, sheet: Sheet, numbering: Numbering, once: Once | None) -> None:
        ids = self._id_of(sheet, numbering, lambda _: False)
        kind = "a sparse matrix" if sheet.matrix else "rows by id" if ids else "bare rows"
        kind = "indices by id" if sheet.has_indices else kind
        self._kind, self._path = self._kind or kind, self._path or str(sheet.columns.path)
        if kind != self._kind:
            problem = f"Expected {self._kind}, as in {self._path}, got {kind}."
            raise input_error(sheet.columns.path, problem)
        if sheet.counts_from_one:
            numbering.matrix_from_one = self._path
        if sheet.matrix is not None:
            self._read_matrix(sheet, sheet.matrix)
            return
        chosen = [1] if sheet.has_indices else self._choose(sheet, ids)
        for rows in self._parts.batches(sheet, Wanted(ids, block=chosen)):
            nodes = None
            self.num_rows += len(rows)
            if once is not None:
                nodes = numbering.number(rows, ids, add=True)[0]
                once.check(rows, ids[0], nodes)
            if sheet.has_indices and nodes is not None:
                self._add_indices(rows, nodes)
                continue
            block = self._blocks.read(rows, chosen)
            self._width, self._num_values = block.shape[1], self._num_values + block.size
            if self._writer is None:
                is_whole = sheet.row_shape and len(chosen) == sheet.columns.width
                shape = (sheet.row_shape if is_whole else None) or block.shape[1:]
                self._writer = self._start(self._blocks.dtype or "float32", shape)
            if nodes is None:
                self._writer.append(block.reshape(-1, *self._writer.row_shape))
                self._count += len(rows)
            else:
                self._rows = self._rows or RowPlacer(self._shop, self._writer)
                self._rows.add(nodes, block)
        self._shop.report.account(sheet, {"id": ids, "features": chosen})

    def _choose(self, sheet: Sheet, ids: list[int]) -> list[int]:
        columns = sheet.columns
        if self._plan.feature_columns:
            return columns.find_all(self._plan.feature_columns, "--feature-columns")
        left_out = {*ids, *index_columns(columns)}
        chosen = [i for i in range(columns.width) if i not in left_out]
        if columns.names is not None:
            head = sheet.peek()
            chosen = [i for i in chosen if is_numeric(head.values[i])]
        if not chosen:
            raise input_error(columns.path, "Expected columns of numbers, got none.")
        self._first = self._first or (columns, chosen)
        return like_first(*self._first, columns, chosen)

    def _read_matrix(self, sheet: Sheet, shape: tuple[int, int]) -> None:
        path = sheet.columns.path
        require_width(path, shape[1])
        if self._entries is not None and shape[1] != self._width:
            raise input_error(path, f"Expected {self._width:,} features a row, got {shape[1]:,}.")
        self._entries = self._entries or EntryPlacer(self._shop, has_values=True)
        values = list(range(2, min(3, sheet.columns.width)))
        for rows in self._parts.batches(sheet, Wanted([0, 1], values)):
            numbers = read_numbers(rows, 2) if values else np.ones(len(rows))
            nodes = rows.values[0].to_numpy() + self._count
            self._entries.add(nodes, rows.values[1].to_numpy(), numbers)
            self.num_rows += len(rows)
            self._num_values += len(rows)
        self._count, self._width = self._count + shape[0], shape[1]
        self._shop.report.account(sheet, {"node": [0], "feature": [1], "value": values})

    def _add_indices(self, rows: Rows, nodes: NDArray[np.uint32]) -> None:
        lists = rows.values[1]
        indices = lists.flatten().to_numpy()
        owners = np.repeat(np.arange(len(rows)), pc.list_value_length(lists).to_numpy())
        if not (fits := (indices >= 0) & (indices < MAX_WIDTH)).all():
            at = int(fits.argmin())
            expected = f"feature indices in [0, {MAX_WIDTH})"
            raise rows.error(int(owners[at]), 1, expected, got=int(indices[at]))
        self._width = max(self._width, int(indices.max(initial=-1)) + 1)
        self._entries = self._entries or EntryPlacer(self._shop, has_values=False)
        self._entries.add(nodes[owners], indices, None)
        self._num_values += len(indices)

    def _start(self, dtype: str, row_shape: tuple[int, ...]) -> ArrayWriter:
        return self._shop.draft.array(self._owner, "x", dtype, row_shape)
