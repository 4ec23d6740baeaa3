"""Reads the node files of one type: ids, features, labels and times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.labels import Labels
from hopstore.io.importing.numbering import Numbering, Once
from hopstore.io.importing.numbers import BlockReader, is_numeric
from hopstore.io.importing.parts import Parts, guess, like_first, names_in
from hopstore.io.importing.plan import Files, NodePlan
from hopstore.io.importing.roles import index_columns, node_id_column
from hopstore.io.importing.times import Clock
from hopstore.io.importing.workshop import Workshop
from hopstore.io.sheets.rows import Columns, Rows, input_error, is_position
from hopstore.io.sheets.sheet import Sheet, Wanted

_LARGEST_EXACT_FLOAT32 = 2**24


class NodeFiles:
    """After `read`, `writers` have a row for each listed node, and `labels` awaits its own."""

    def __init__(
        self,
        plan: NodePlan,
        files: Files,
        shop: Workshop,
        *,
        owner: str,
        clock: Clock | None,
        dtype: str | None,
    ) -> None:
        self.count = 0
        self.path = self.id_name = ""
        self.writers: dict[str, ArrayWriter] = {}
        self.labels = None if plan.label is None else Labels(shop)
        self.out_of_order: ValueError | None = None  # Raised if a matrix's rows are the nodes.
        self._plan = plan
        self._shop = shop
        self._owner = owner
        self._clock = clock
        self._parts = Parts(files, shop)
        self._features = BlockReader(
            dtype, "--feature-columns chooses the columns that are features."
        )
        self._targets = BlockReader("float32", gaps=True)
        self._once = Once(shop)
        self._first: tuple[Columns, list[int]] | None = None
        self._has_ids: bool | None = None
        self._base: int | None = None
        self._unlabelled: list[ValueError] = []

    def read(self, numbering: Numbering, mentioned: Callable[[str], bool]) -> None:
        self._parts.read(lambda sheet: self._read_sheet(sheet, numbering, mentioned))
        if self._unlabelled and self.labels is not None and self.labels.is_empty:
            raise self._unlabelled[0]
        if not self._has_ids:
            numbering.fix(self.count, self.path)

    def _read_sheet(
        self, sheet: Sheet, numbering: Numbering, mentioned: Callable[[str], bool]
    ) -> None:
        plan, clock = self._plan, self._clock
        if sheet.matrix is not None or sheet.has_indices:
            got = "a sparse matrix" if sheet.matrix else "lists of indices"
            raise input_error(
                sheet.columns.path, f"Expected a node a row, got {got}. Use --features."
            )
        own_features = None if plan.features else plan.feature_columns
        self._parts.settle_header(
            sheet,
            [
                plan.id,
                plan.label,
                clock.column if clock else None,
                *names_in(own_features, plan.targets),
            ],
            [guess(sheet, plan.id, "--id", 0)],
            mentioned,
        )
        columns = sheet.columns
        label = self._label_column(columns)
        targets = columns.find_all(plan.targets or "", "--targets")
        time = [columns.find(clock.column, "--time")] if clock else []
        ids = self._id_column(sheet, label + targets + time)
        features = self._feature_columns(sheet, ids + label + targets + time)
        if set(features) & set(label):
            self._shop.report.warn(f"{columns.path}: {columns.labels(label)} is label and feature.")

        largest: NDArray[Any] = np.zeros(1)
        start = self.count
        exact = ids + label + (time if clock and clock.needs_spelling else [])
        for rows in self._parts.batches(sheet, Wanted(exact, time + targets, features)):
            if ids:
                self._once.check_codes(rows, ids[0], numbering.number(rows, ids, add=True)[0])
                self._watch_order(rows, ids[0])
            if features:
                block = self._features.read(rows, features)
                self._append("x", self._features.dtype or "float32", block)
                if plan.feature_columns is None and block.dtype == np.float32:
                    largest = np.maximum(largest, np.abs(block).max(axis=0))
            if targets:
                self._append("y", "float32", self._targets.read(rows.without_block(), targets))
            if clock:
                self._append("time", "int64", clock.read(rows, time[0]))
            if self.labels is not None:
                if label:
                    self.labels.add(rows, label[0])
                else:
                    self.labels.skip(len(rows))
            self.count += len(rows)

        huge = np.flatnonzero(largest > _LARGEST_EXACT_FLOAT32).tolist()
        if suspects := sorted({features[self._features.column_of(i)] for i in huge}):
            self._shop.report.warn(
                f"{columns.path}: features above 2^24, which float32 rounds, in "
                f"{columns.labels(suspects)}. If these are ids or times, leave them out with "
                "--feature-columns."
            )
        roles = {"id": ids, "features": features, "label": label, "targets": targets}
        self._shop.report.account(sheet, roles | ({clock.meaning: time} if clock else {}))
        if self.labels is not None and not label:
            self._shop.report.lines.append(
                f"  no column {plan.label!r}: {self.count - start:,} nodes without a label"
            )

    def _label_column(self, columns: Columns) -> list[int]:
        """One of several files may lack it, as nodes without labels are often kept apart."""
        name = self._plan.label
        try:
            return [] if name is None else [columns.find(name, "--label")]
        except ValueError as error:
            is_absent = name and all(
                each.casefold() != name.casefold() for each in columns.names or []
            )
            if (
                self._parts.count == 1
                or not columns.names
                or is_position(name or "")
                or not is_absent
            ):
                raise
            self._unlabelled.append(error)
            return []

    def _id_column(self, sheet: Sheet, taken: list[int]) -> list[int]:
        columns, given = sheet.columns, self._plan.id
        if given is not None:
            ids = [columns.find(given, "--id")] if given else []
        elif len(set(taken)) == columns.width:  # Such as an array of labels.
            ids = []
        elif self.id_name and self.id_name in (columns.names or []):
            ids = [list(columns.names or []).index(self.id_name)]
        else:
            ids = [node_id_column(columns, sheet.sample, self._shop.report.warn)]
        if set(ids) & set(taken):
            problem = (
                f"Expected ids and labels in two columns, got {columns.labels(ids)} for both. --id "
                "and --label choose them."
            )
            raise input_error(columns.path, problem)
        if self._has_ids is None:
            self._has_ids, self.path = bool(ids), str(columns.path)
            self.id_name = columns.name(ids[0]) if ids else ""
        elif self._has_ids != bool(ids):
            raise input_error(columns.path, f"Expected the columns of {self.path}, got others.")
        return ids

    def _feature_columns(self, sheet: Sheet, taken: list[int]) -> list[int]:
        columns = sheet.columns
        if self._plan.features is not None:
            return []
        if self._plan.feature_columns is not None:
            return columns.find_all(self._plan.feature_columns, "--feature-columns")
        left_out, head = {*taken, *index_columns(columns)}, sheet.peek()
        chosen = [
            i for i in range(columns.width) if i not in left_out and is_numeric(head.values[i])
        ]
        self._first = self._first or (columns, chosen)
        return like_first(*self._first, columns, chosen)

    def _watch_order(self, rows: Rows, position: int) -> None:
        """Notice integer ids that do not count up from 0 or 1."""
        if self.out_of_order is not None:
            return
        text = rows.text(position)
        if self._base is None:
            self._base = 0 if text[0].as_py() == "0" else 1
        first = self._base + self.count
        expected = pa.array(np.arange(first, first + len(rows))).cast(text.type)
        if not text.equals(expected):
            row = int(pc.equal(text, expected).to_numpy(zero_copy_only=False).argmin())
            advice = "The rows must be in the order of the matrix. Pass --id '' if they are."
            if text[row].as_py().isdigit():
                self.out_of_order = rows.error(row, position, f"the id {first + row}", advice)

    def _append(self, role: str, dtype: str, rows: NDArray[Any]) -> None:
        if role not in self.writers:
            self.writers[role] = self._shop.draft.array(self._owner, role, dtype, rows.shape[1:])
        self.writers[role].append(rows)
