"""Reads the files of one edge type."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io.importing.adjacency import Adjacency, Values
from hopstore.io.importing.edge_lists import check_edge_list
from hopstore.io.importing.numbering import Numbering
from hopstore.io.importing.numbers import BlockReader
from hopstore.io.importing.parts import Parts, guess, names_in, require_two_columns
from hopstore.io.importing.plan import EdgePlan
from hopstore.io.importing.roles import edge_columns
from hopstore.io.importing.times import Clock
from hopstore.io.importing.weights import Weights
from hopstore.io.importing.workshop import Workshop
from hopstore.io.manifest import EdgeType
from hopstore.io.sheets.rows import Rows, input_error
from hopstore.io.sheets.sheet import Sheet, Wanted


class EdgeImport:
    """`owners` name the type and its reverse in the manifest. Call `read`, and then `write`."""

    def __init__(
        self,
        plan: EdgePlan,
        shop: Workshop,
        *,
        owners: list[str],
        numberings: Mapping[str, Numbering],
        clock: Clock | None,
        dtype: str | None,
        is_alone: bool,
    ) -> None:
        self.plan = plan
        self.count = 0
        named = [plan.src, plan.dst, plan.weight, clock.column if clock else None]
        self.parts = Parts(
            plan.files,
            shop,
            named + names_in(plan.edge_features),
            may_be_empty=not is_alone,
            undirected=plan.undirected,
        )
        self.path = "" if self.parts.first is None else str(self.parts.first.columns.path)
        self._shop = shop
        self._owners = owners
        self._ends = numberings[plan.type[0]], numberings[plan.type[2]]
        self._is_within = plan.type[0] == plan.type[2]
        self._clock = clock
        self._title = "edges" if is_alone and not plan.reverse else " ".join(plan.type)
        self._weight = plan.weight
        self._weights = Weights(shop.report.warn, is_asked=bool(plan.weight))
        self._features = BlockReader(dtype)
        self._graphs: list[Adjacency] = []
        self._end_names: list[str] = []  # In the first file.
        first = self.parts.first
        is_plain = plan.weight is None and plan.edge_features is None and plan.time is None
        if first is not None and first.matrix and first.columns.width > 2 and is_plain:
            self._weight = "2"

    def declare(self) -> None:
        """Fix the numbers of nodes, if the first file has them."""
        if self.parts.first is not None:
            self._declare(self.parts.first)

    def read(self) -> None:
        self.parts.read(self._read_sheet)
        self._shop.catch_up()
        if not self._graphs:
            self._start(Values(np.empty(0, np.int64) if self._clock else None))
        for graph in self._graphs:
            graph.sorter.rest()

    def write(self) -> list[EdgeType]:
        """Sort the edges, once all types of node are complete."""
        source, name, destination = self.plan.type
        types = [(source, name, destination), (destination, self.plan.reverse or "", source)]
        weight_dtype = self._weights.dtype if self._weights.is_usable else None
        written = []
        for graph, kind, nodes in zip(self._graphs, types, self._ends[::-1], strict=False):
            arrays = graph.write(nodes.count, weight_dtype, self._title)
            written.append(EdgeType(*kind, arrays["indices"].shape[0], arrays))

        sorter = self._graphs[0].sorter
        is_merged = self.plan.undirected and self._clock is None
        counts = [f"{sorter.added:,} read", f"{sorter.repeats:,} repeated{' (merged)' * is_merged}"]
        counts += [f"{sorter.loops:,} self loops"] * self._is_within
        counts.append(f"{written[0].num_edges:,} stored")
        counts += [f"and as many as {self.plan.reverse}"] * bool(self.plan.reverse)
        self._shop.report.lines.append(f"{self._title}: {', '.join(counts)}")
        return written

    def _declare(self, sheet: Sheet) -> None:
        path, shape = sheet.columns.path, sheet.matrix
        if self._is_within and (sheet.is_bipartite or (shape and shape[0] != shape[1])):
            got = f"a {shape[0]:,} x {shape[1]:,} matrix" if shape else "a bipartite graph"
            problem = f"Expected one type of node, got {got}. Name both types with --schema."
            raise input_error(path, problem)
        if shape is not None:
            counts = [shape[end] for end in self._matrix_ends(sheet)]
            for numbering, count in zip(self._ends, counts, strict=True):
                numbering.fix(count, path)
                if sheet.counts_from_one:
                    numbering.matrix_from_one = str(path)

    def _matrix_ends(self, sheet: Sheet) -> list[int]:
        ends = edge_columns(sheet.columns, self.plan.src, self.plan.dst, lambda _: None)
        if sorted(ends) != [0, 1]:
            problem = f"Expected the ends of a matrix's entries in columns 0 and 1, got {ends}."
            raise input_error(sheet.columns.path, problem)
        return ends

    def _table_ends(self, sheet: Sheet, taken: list[int]) -> list[int]:
        """A later file may have the first's columns in another order."""
        plan, columns = self.plan, sheet.columns
        names = [each.casefold() for each in columns.names or []]
        is_alike = all(name and names.count(name) == 1 for name in self._end_names)
        if self._end_names and is_alike and plan.src is None and plan.dst is None:
            return [names.index(name) for name in self._end_names]
        ends = edge_columns(columns, plan.src, plan.dst, self._shop.report.warn, taken)
        self._end_names = self._end_names or [columns.name(end).casefold() for end in ends]
        return ends

    def _read_sheet(self, sheet: Sheet) -> None:
        plan, clock, report = self.plan, self._clock, self._shop.report
        require_two_columns(sheet, "a source and a destination", "--delimiter")
        self._declare(sheet)
        self.parts.settle_header(
            sheet,
            [guess(sheet, plan.src, "--src", 0), guess(sheet, plan.dst, "--dst", 1)],
            lambda value: sheet.mentions(value) or any(n.knows([value])[0] for n in self._ends),
        )
        columns = sheet.columns
        weight = [columns.find(self._weight, "--weight")] if self._weight else []
        time = [columns.find(clock.column, "--time")] if clock else []
        features = columns.find_all(plan.edge_features or "", "--edge-features")
        if sheet.matrix:
            ends = self._matrix_ends(sheet)
        else:
            ends = self._table_ends(sheet, weight + time + features)

        exact = ends + time if clock and clock.needs_spelling else ends
        for rows in self.parts.batches(sheet, Wanted(exact, weight + time, features)):
            sources, destinations = self._number(rows, ends, is_matrix=sheet.matrix is not None)
            block = self._features.read(rows, features) if features else None
            values = Values(
                clock.read(rows, time[0]) if clock else None,
                self._weights.read(rows, weight[0]) if weight else None,
                block,
                self._features.dtype or "float32",
            )
            if not self._graphs:
                self._start(values)
            self._shop.behind(partial(self._add, sources, destinations, values))
            self.count += len(rows)
        is_told = sheet.matrix or plan.src or plan.dst or weight or time or features
        if not is_told and self.parts.count == 1:
            check_edge_list(sheet, self.count, report.warn)

        roles = {"source": ends[:1], "destination": ends[1:]}
        roles |= {"weight": weight * self._weights.is_usable, "edge features": features}
        report.account(sheet, roles | ({clock.meaning: time} if clock else {}))
        if sheet.is_symmetric and not plan.undirected and not plan.reverse:
            report.warn(
                f"{columns.path}: the file calls its edges undirected, but they are stored as "
                "listed. --undirected adds the other direction."
            )

    def _number(self, rows: Rows, ends: list[int], *, is_matrix: bool) -> list[NDArray[Any]]:
        if is_matrix:
            return [rows.values[end].to_numpy() for end in ends]
        if self._is_within:
            return list(self._ends[0].number(rows, ends, add=True))
        return [n.number(rows, [end], add=True)[0] for n, end in zip(self._ends, ends, strict=True)]

    def _add(self, sources: NDArray[Any], destinations: NDArray[Any], values: Values) -> None:
        self._graphs[0].add(sources, destinations, values)
        for reverse in self._graphs[1:]:
            reverse.add(destinations, sources, values)

    def _start(self, first: Values) -> None:
        self._graphs = [
            Adjacency(
                self._shop, owner, first, undirected=self.plan.undirected, sharers=len(self._owners)
            )
            for owner in self._owners
        ]
