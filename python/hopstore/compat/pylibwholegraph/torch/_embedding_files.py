"""An embedding's part files: for its weights and each state, raw rows in the order of the ids."""

from __future__ import annotations

import os

from hopstore import _core, _gpu
from hopstore.compat import _placement
from hopstore.compat._warning import warn
from hopstore.compat.pylibwholegraph.binding._embedding import PyWholeMemoryEmbedding
from hopstore.compat.pylibwholegraph.torch import _files, _id_order, utils
from hopstore.compat.pylibwholegraph.torch.tensor import WholeMemoryTensor

_WEIGHTS = "embedding_tensor"
_PADDING_ROWS = 16_384  # For its caches, upstream pads each part by fewer.


def save(embedding: PyWholeMemoryEmbedding, prefix: str | os.PathLike[str]) -> None:
    op = "save"
    with embedding.native_comm.together(op):
        for name, stored in _tensors(embedding).items():
            with _id_order.reading(op, embedding, stored) as ordered:
                ordered.to_file_prefix(_prefix_of(op, prefix, name))


def load(
    embedding: PyWholeMemoryEmbedding,
    prefix: str | os.PathLike[str],
    part_count: int | None,
    *,
    with_weights: bool,
) -> None:
    op, comm = "load", embedding.native_comm
    with comm.together(op):
        count, tensors = _files.part_count(op, part_count, comm), _tensors(embedding)
        if not with_weights:
            del tensors[_WEIGHTS]
        comm.require_same(op, tables=list(tensors))
        parts = {
            name: _checked_parts(op, _prefix_of(op, prefix, name), count, embedding, stored)
            for name, stored in tensors.items()
        }
        counts = {name: sum(file.rows for file in files) for name, files in parts.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(
                f"[{op}] Expected equally many rows in the files of {os.fsdecode(prefix)} for this "
                f"width and dtype, got {counts}."
            )
        for files in parts.values():
            _core.require_same_files(op, comm.core, files)
        # No row changes before every rank has found the files sound, and has stopped reading.
        embedding.weights.handle.get_communicator().barrier()
        stream = _gpu.stream_for(_placement.gpu_in_use())
        for name, stored in tensors.items():
            with _id_order.writing(op, embedding, stored) as ordered:
                table = ordered.table
                if own := table.local_range:
                    _core.read_rows(op, parts[name], own.start, table.core.own_rows(), stream)
                _core.note_own_writes(op, table.core, stream)


def _tensors(embedding: PyWholeMemoryEmbedding) -> dict[str, WholeMemoryTensor]:
    tensors = {_WEIGHTS: embedding.weights, **embedding.state}
    return {name: WholeMemoryTensor(tensor) for name, tensor in tensors.items()}


def _prefix_of(op: str, prefix: str | os.PathLike[str], name: str) -> str:
    if not isinstance(prefix, str | bytes | os.PathLike):
        raise TypeError(f"[{op}] Expected file_prefix to be a path, got {prefix!r}.")
    return f"{_files.path_list(op, prefix)[0]}_{name}"


def _checked_parts(
    op: str, prefix: str, count: int, embedding: PyWholeMemoryEmbedding, stored: WholeMemoryTensor
) -> list[_core.RowFile]:
    wanted, width, dtype = embedding.plan.shape[0], stored.shape[1], stored.table.dtype
    files = _files.raw_files(op, utils.get_part_file_list(prefix, count), dtype, width)
    rows, names = sum(file.rows for file in files), f"{prefix}_part_*_of_{count}"
    # Twice the rows are more likely a table of twice the width, or of a wider dtype.
    if not 0 <= rows - wanted < max(1, min(wanted, count * _PADDING_ROWS)):
        raise ValueError(
            f"[{op}] Expected {wanted} rows of {width} {dtype} values in {names}, got {rows}."
        )
    if rows > wanted:
        warn(
            f"[{op}] {names} has {rows} rows of {width} {dtype} values for {wanted} ids. The last "
            f"{rows - wanted} are taken for WholeGraph's padding, and skipped."
        )
    return files
