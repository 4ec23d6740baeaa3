"""Reads the node files of one type: ids, features, labels and times."""

import difflib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.labels import Labels
from hopstore.io.importing.numbering import Numbering, Once
from hopstore.io.importing.numbers import BlockReader, is_numeric
from hopstore.io.importing.parts import Parts, guess, like_first, names_in
from hopstore.io.importing.plan import Files, NodePlan
from hopstore.io.importing.roles import index_columns, node_id_column
from hopstore.io.importing.row_order import RowOrder
from hopstore.io.importing.times import Clock
from hopstore.io.importing.workshop import Workshop
from hopstore.io.sheets.rows import Columns, Rows, input_error, is_position, split_list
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
        self.order = RowOrder()
        self._plan = plan
        self._shop = shop
        self._owner = owner
        self._clock = clock
        named = names_in(None if plan.features else plan.feature_columns, plan.targets)
        time = clock.column if clock else None
        self._parts = Parts(files, shop, [plan.id, plan.label, time, *named])
        self._features = BlockReader(
            dtype, "--feature-columns chooses the columns that are features."
        )
        self._targets = BlockReader("float32", gaps=True)
        self._once = Once(shop)
        self._first: tuple[Columns, list[int]] | None = None
        self._has_ids: bool | None = None
        self._unlabelled: list[ValueError] = []

    def read(self, numbering: Numbering, mentioned: Callable[[str], bool]) -> None:
        self._parts.read(lambda sheet: self._read_sheet(sheet, numbering, mentioned))
        has_labels = "y" in self.writers or (self.labels is not None and not self.labels.is_empty)
        if self._unlabelled and not has_labels:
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
        self._parts.settle_header(sheet, [guess(sheet, plan.id, "--id", 0)], mentioned)
        columns = sheet.columns
        label = self._if_present(columns, plan.label, "--label")
        targets = self._if_present(columns, plan.targets, "--targets")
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
                self._add_ids(rows, ids[0], numbering)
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
        if (name := plan.label or plan.targets) and not (label or targets):
            self._shop.report.lines.append(
                f"  no column {name!r}: {self.count - start:,} nodes without a label"
            )

    def _if_present(self, columns: Columns, asked: str | None, flag: str) -> list[int]:
        """One of several files may lack them, as nodes without labels are often kept apart."""
        if asked is None:
            return []
        is_list = flag == "--targets"
        try:
            return columns.find_all(asked, flag) if is_list else [columns.find(asked, flag)]
        except ValueError as error:
            names = [each.casefold() for each in columns.names or []]
            wanted = [each.casefold() for each in (split_list(asked) if is_list else [asked])]
            is_there = any(is_position(each) or ":" in each or each in names for each in wanted)
            if self._parts.count == 1 or not names or is_there:
                raise
            self._unlabelled.append(error)
        if near := difflib.get_close_matches(wanted[0], names, 1, 0.75):
            self._shop.report.warn(
                f"{columns.path}: it has {columns.label(names.index(near[0]))} but no column "
                f"{asked!r}, so its nodes get no label."
            )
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

    def _add_ids(self, rows: Rows, position: int, numbering: Numbering) -> None:
        nodes = numbering.number(rows, [position], add=True)[0]
        if numbering.has_labels:
            self._once.check_codes(rows, position, nodes)
            self.order.watch(rows, position)
        elif (odd := nodes != np.arange(self.count, self.count + len(rows))).any():
            row = int(odd.argmax())
            expected = f"the id {(numbering.first_id or 0) + self.count + row}"
            raise rows.error(row, position, expected, "Without --num-nodes any order will do.")

    def _append(self, role: str, dtype: str, rows: NDArray[Any]) -> None:
        if role not in self.writers:
            self.writers[role] = self._shop.draft.array(self._owner, role, dtype, rows.shape[1:])
        if role == "y":
            self.writers[role].fill(self.count, np.nan)  # For the files that lack targets.
        self.writers[role].append(rows)
