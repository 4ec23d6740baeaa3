"""Brings together what the files say of one node type."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hopstore.io import npy
from hopstore.io.importing.features import FeatureImport
from hopstore.io.importing.node_files import NodeFiles
from hopstore.io.importing.numbering import Numbering
from hopstore.io.importing.plan import NodePlan
from hopstore.io.importing.splits import SplitImport
from hopstore.io.importing.times import Clock
from hopstore.io.importing.workshop import Workshop
from hopstore.io.manifest import SPLITS, Entry, NodeType
from hopstore.io.sheets.rows import input_error, show

FREE_NODES = 1 << 26
NODES_FOR_A_ROW = 1 << 10

_CHUNK = 1 << 20


class NodeImport:
    """Call `read` before the edges are read, and `write` after."""

    def __init__(
        self, plan: NodePlan, shop: Workshop, *, owner: str, clock: Clock | None, dtype: str | None
    ) -> None:
        self.plan = plan
        self.numbering = Numbering(shop, owner, plan.first_id)
        self._shop = shop
        self._owner = owner
        self._files = (
            NodeFiles(plan, plan.files, shop, owner=owner, clock=clock, dtype=dtype)
            if plan.files
            else None
        )
        self._features = plan.features and FeatureImport(plan, plan.features, shop, owner, dtype)
        self._split = plan.split and SplitImport(plan.split, shop, owner)
        self._unknown = 0
        self._first_unknown = ""

    def read(self, mentioned: Callable[[str], bool]) -> None:
        """`mentioned` tells whether the top of an edge file has a value."""
        if self.plan.count is not None:
            self.numbering.fix(self.plan.count, "the declared number of nodes")
        if self._files:
            self._files.read(self.numbering, mentioned)
        if self._features:
            self._features.read_bare(self.numbering, mentioned)

    def require_matrix_order(self) -> None:
        if self._files and self.numbering.declared is not None:
            advice = "The rows must be in the order of the matrix. Pass --id '' if they are."
            self._files.order.require(advice)

    def note_edges(self, path: str) -> None:
        """Count the nodes that the edges just read have added to those of the node files."""
        if self._files:
            self._unknown = self.numbering.count - self._files.count
            self._first_unknown = self._first_unknown or (path if self._unknown else "")

    def read_rest(self) -> None:
        if self._features:
            self._features.read_by_id(self.numbering)

    def require_backing(self, num_edges: int) -> None:
        """Refuse a declared count whose arrays would be gigabytes of nothing."""
        count, files, features = self.numbering.count, self._files, self._features
        rows = num_edges + (files.count if files else 0) + (features.num_rows if features else 0)
        if count > max(FREE_NODES, NODES_FOR_A_ROW * rows) and not self.plan.is_count_asked:
            problem = (
                f"Expected at most {FREE_NODES:,} nodes, or {NODES_FOR_A_ROW:,} for each edge and "
                f"row, got {count:,} for {rows:,}. If that is meant, pass --num-nodes {count}."
            )
            raise input_error(self.numbering.declared_by, problem)

    def write(self, title: str) -> NodeType:
        count, report, files = self.numbering.count, self._shop.report, self._files
        writers = dict(files.writers) if files else {}
        if self._features:
            writers = {"x": self._features.write(), **writers}
        if files and "time" in writers and count > files.count:
            raise ValueError(
                f"[import] {files.path}: Expected a time for every node, got none for "
                f"{show(self.numbering.spelling(files.count))}, which is not in that file."
            )
        classes = None
        if files and files.labels:
            writers["y"] = self._shop.draft.array(self._owner, "y", "int64")
            classes = files.labels.write(writers["y"])
        for role, writer in writers.items():
            writer.fill(count, 0 if role != "y" else np.nan if classes is None else -1)
        arrays = {role: writer.finish() for role, writer in writers.items()}
        if self._split:
            arrays |= self._split.write(self.numbering, files)
            if classes is not None:
                self._warn_of_unlabelled(arrays)
        if ids := self.numbering.write(self._owner):
            arrays["ids"] = ids

        counts = f"{count:,}"
        if not self.numbering.has_labels:
            counts += f", whose ids are row numbers from {self.plan.first_id or 0}"
        elif files:
            counts += f", {self._unknown:,} of them unknown ids that only edges name"
        report.lines.append(f"{title}: {counts}")
        if files and self._unknown:
            report.warn(
                f"{self._first_unknown}: {self._unknown:,} of {count:,} nodes are not in "
                f"{files.path}, first {show(self.numbering.spelling(files.count))}. They get zero "
                "features and no label."
            )
        return NodeType(self.plan.name, count, classes, arrays)

    def _warn_of_unlabelled(self, arrays: dict[str, Entry]) -> None:
        folder = self._shop.draft.folder
        has_label = np.empty((self.numbering.count + 7) // 8, np.uint8)
        for i, labels in enumerate(_chunks(folder / arrays["y"].file)):
            has_label[i * _CHUNK // 8 : (i + 1) * _CHUNK // 8] = np.packbits(labels >= 0)
        for name in SPLITS:
            (size,) = arrays[name].shape
            labelled = sum(
                np.count_nonzero(has_label[rows >> 3] & (128 >> (rows & 7)))
                for rows in _chunks(folder / arrays[name].file)
            )
            if labelled < size:
                self._shop.report.warn(
                    f"{size - labelled:,} of the {size:,} {name} nodes have no label."
                )


def _chunks(path: Path) -> Iterator[NDArray[np.int64]]:
    with path.open("rb") as stream:
        stream.seek(npy.DATA_OFFSET)
        while chunk := stream.read(8 * _CHUNK):
            yield np.frombuffer(chunk, "<i8")
