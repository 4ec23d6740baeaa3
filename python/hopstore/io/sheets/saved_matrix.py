"""A sparse matrix in a .npz archive, as SciPy's `save_npz` writes it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io.sheets.matrices import EntrySheet
from hopstore.io.sheets.npy_array import NpyArray
from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.typed import in_step


class SavedMatrix(EntrySheet):
    """`array` opens one of the `keys`. Those of the matrix start with `prefix`."""

    def __init__(
        self,
        path: Path,
        keys: Sequence[str],
        array: Callable[[str], NpyArray],
        prefix: str,
        release: Callable[[], None],
    ) -> None:
        stated = array("format").small(1).tolist() if "format" in keys else []
        kind = stated[0] if stated else "csr" if prefix + "indptr" in keys else "coo"
        self._kind = kind.decode("latin-1") if isinstance(kind, bytes) else str(kind)
        if self._kind not in ("csr", "csc", "coo"):
            problem = f"Expected a csr, csc or coo matrix, got {self._kind!r}. Save its tocsr()."
            raise input_error(path, problem)
        shape = array(prefix + "shape").small(32)
        if shape.dtype.kind not in "iu" or len(shape) != 2:
            raise input_error(path, f"Expected a matrix's shape, got {shape.tolist()}.")
        names = ("row", "col", "data") if self._kind == "coo" else ("indptr", "indices", "data")
        self._arrays = [array(prefix + name) for name in names]
        self._release = release
        for each in self._arrays:
            if len(each.shape) != 1:
                raise input_error(each.path, f"Expected one axis, got {list(each.shape)}.")
        lengths = [each.shape[0] for each in self._arrays]
        dtypes = [each.header.dtype for each in self._arrays]
        listed = lengths if self._kind == "coo" else lengths[1:]
        super().__init__(path, shape.tolist(), dtypes, listed, f"SciPy {self._kind}")
        if self._kind != "coo" and lengths[0] != (count := self.matrix[self._kind == "csc"] + 1):
            problem = f"Expected {count:,} offsets for the matrix's shape, got {lengths[0]:,}."
            raise input_error(self._arrays[0].path, problem)

    def close(self) -> None:
        self._release()

    def _entries(self, step: int) -> Iterator[Sequence[NDArray[Any]]]:
        runs: list[Iterator[NDArray[Any]]]
        runs = [map(np.ravel, each.blocks(step)) for each in self._arrays]
        if self._kind != "coo":
            runs[0] = self._owners(runs[0], step)
        for major, minor, values in in_step(runs):
            yield (minor, major, values) if self._kind == "csc" else (major, minor, values)

    def _owners(self, offsets: Iterator[NDArray[Any]], step: int) -> Iterator[NDArray[np.int64]]:
        """Each entry's row, or column in csc, at most `step` at a time."""
        path, first, end = self._arrays[0].path, -1, 0
        expected = f"Expected offsets that rise from 0 to {self._total:,}, got"
        for block in offsets:
            bounds = np.concatenate([[end], block.astype(np.int64)])
            wrong = (bounds[1:] < bounds[:-1]) | (bounds[1:] > self._total)
            wrong[0] |= first < 0 and bounds[1] != 0
            if wrong.any():
                at = int(wrong.argmax())
                raise input_error(path, f"{expected} {block[at]} at position {first + 1 + at}.")
            for start in range(end, int(bounds[-1]), step):
                counts = np.diff(bounds.clip(start, start + step))
                yield np.repeat(np.arange(first, first + len(block)), counts)
            first, end = first + len(block), int(bounds[-1])
        if end != self._total:
            raise input_error(path, f"{expected} {end} at their end.")
