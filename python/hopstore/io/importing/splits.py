"""Reads which nodes are for training, validation and testing."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.importing.node_files import NodeFiles
from hopstore.io.importing.numbering import UNKNOWN, Numbering, Once
from hopstore.io.importing.parts import Parts, require_two_columns
from hopstore.io.importing.plan import Files
from hopstore.io.importing.roles import split_id_column
from hopstore.io.importing.workshop import Workshop
from hopstore.io.manifest import SPLITS, Entry
from hopstore.io.sheets.rows import Rows, input_error
from hopstore.io.sheets.sheet import SPLIT_OF, Sheet, Wanted


class SplitImport:
    def __init__(self, files: Files, shop: Workshop, owner: str) -> None:
        self._shop = shop
        self._owner = owner
        self._parts = Parts(files, shop)

    def write(self, numbering: Numbering, listed: NodeFiles | None) -> dict[str, Entry]:
        """Store each split in the files' order."""
        writers = [self._shop.draft.array(self._owner, name, "int64") for name in SPLITS]
        once = Once(self._shop)
        # A mask goes by row, like bare features. Where only edges name the nodes, it goes by id.
        num_rows = listed.count if listed and numbering.has_labels else numbering.declared

        def read(sheet: Sheet) -> None:
            id_column, name_column = self._columns(
                sheet, numbering, listed.id_name if listed else ""
            )
            for rows in self._parts.batches(sheet, Wanted([id_column, name_column])):
                kinds = _kinds(rows, name_column)
                if rows.are_positions and num_rows is not None:
                    nodes = rows.values[id_column].to_numpy().astype(np.uint32)
                else:
                    nodes = numbering.number(rows, [id_column], add=False)[0]
                if (unknown := (nodes == UNKNOWN) & (kinds >= 0)).any():
                    raise numbering.unknown(rows, int(unknown.argmax()), id_column)
                once.check(rows, id_column, nodes)
                for kind, writer in enumerate(writers):
                    writer.append(nodes[kinds == kind])
            for path, length in sheet.masks:
                _require_mask_length(path, length, num_rows, numbering)
                if listed:
                    listed.order.require(
                        f"The mask {path} may go by row or by id. Sort the nodes by id, or list "
                        "the split's ids instead."
                    )
            self._shop.report.account(sheet, {"id": [id_column], "split": [name_column]})

        self._parts.read(read)
        return {name: writer.finish() for name, writer in zip(SPLITS, writers, strict=True)}

    def _columns(self, sheet: Sheet, numbering: Numbering, id_name: str) -> tuple[int, int]:
        if sheet.is_keyed:
            sheet.settle_header([], [0], lambda value: bool(numbering.knows([value])[0]))
            return 0, 1
        require_two_columns(sheet, "a node id and a split's name", "--split-delimiter")
        width, sample = sheet.columns.width, sheet.sample
        votes = [sum(row[i].lower() in SPLIT_OF for row in sample) for i in range(width)]
        name_column = max(range(width), key=lambda i: (votes[i], i))
        others = [i for i in range(width) if i != name_column]

        # The first row is data if either half of it is: a header names no split and no node.
        is_data = not sample or sample[0][name_column].lower() in SPLIT_OF
        is_data = is_data or bool(numbering.knows([sample[0][others[0]]])[0])
        self._parts.settle_header(sheet, others[:1], lambda _: is_data, presume=not is_data)

        def holds_ids(position: int) -> bool:
            return bool(numbering.knows([row[position] for row in sheet.sample]).any())

        return split_id_column(sheet.columns, others, id_name, holds_ids), name_column


def _require_mask_length(
    path: Path, length: int, num_rows: int | None, numbering: Numbering
) -> None:
    if num_rows is not None:
        if length != num_rows:
            raise input_error(
                path, f"Expected a mask of {num_rows:,} nodes, got one of {length:,}."
            )
        return
    has_zero, goes_on = numbering.knows(["0", str(length)]).tolist()
    if goes_on or length < numbering.count + (not has_zero):
        problem = (
            f"Expected a mask with a value for each id from 0 to the largest, got {length:,} "
            "values. List the split's ids instead, or the nodes in the mask's order with --nodes."
        )
        raise input_error(path, problem)


def _kinds(rows: Rows, position: int) -> NDArray[np.int64]:
    """Each row's place in `SPLITS`, or -1 if its field is empty."""
    names = pc.utf8_lower(rows.text(position))
    found = pc.index_in(names, value_set=pa.array([*SPLIT_OF, ""], names.type))
    if found.null_count:
        raise rows.error(pc.index(found.is_null(), True).as_py(), position, "train, val or test")
    places = [*(SPLITS.index(split) for split in SPLIT_OF.values()), -1]
    return np.asarray(np.array(places)[found.to_numpy()])
