"""Passes over stored arrays a chunk at a time, and checks their values, which may be damaged.

Errors are ValueError, to which the caller adds the operation and the file's name.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io import npy
from hopstore.io.folder import Folder
from hopstore.io.manifest import Entry

_CHUNK = 1 << 20


def chunks(folder: Folder, entry: Entry) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each chunk of a 1-D array with its position. It is read, so no page stays mapped."""
    dtype, count = np.dtype(npy.DESCRIPTORS[entry.dtype]), entry.shape[0]
    with folder.open(entry.file) as stream:
        stream.seek(npy.DATA_OFFSET)
        for start in range(0, count, _CHUNK):
            size = min(_CHUNK, count - start) * dtype.itemsize
            if len(data := stream.read(size)) != size:
                raise ValueError(f"Expected {entry.size} bytes, got an incomplete file.")
            yield start, np.frombuffer(data, dtype)


def in_range(folder: Folder, entry: Entry, what: str, low: int, high: int) -> Iterator[Any]:
    """Yield the chunks of integers that are all in [low, high)."""
    for _, values in chunks(folder, entry):
        for extreme in (int(values.min()), int(values.max())):
            if not low <= extreme < high:
                raise ValueError(f"Expected {what} in [{low}, {high}), got {extreme}.")
        yield values


def usable_weights(folder: Folder, entry: Entry) -> Iterator[NDArray[Any]]:
    for start, weights in chunks(folder, entry):
        if not (sound := np.isfinite(weights) & (weights >= 0)).all():
            at = int(sound.argmin())
            raise ValueError(
                f"Expected weights to be finite and not negative, got {weights[at]} at position "
                f"{start + at}."
            )
        yield weights


def require_offsets(indptr: NDArray[np.int64], num_edges: int) -> None:
    if (indptr[0], indptr[-1]) != (0, num_edges):
        raise ValueError(
            f"Expected indptr to run from 0 to the number of edges ({num_edges}), got {indptr[0]} "
            f"to {indptr[-1]}."
        )
    if (falls := indptr[1:] < indptr[:-1]).any():
        at = int(falls.argmax()) + 1
        raise ValueError(
            f"Expected indptr never to decrease, got {indptr[at]} after {indptr[at - 1]} at "
            f"position {at}."
        )


def first_fall(indptr: NDArray[np.int64], parts: Iterator[NDArray[Any]]) -> int | None:
    """Return the first position whose value is below that of the node's edge before it."""
    start, last = 0, None
    for values in parts:
        falls = np.empty(len(values), bool)
        falls[0] = last is not None and values[0] < last
        np.less(values[1:], values[:-1], out=falls[1:])
        low, high = np.searchsorted(indptr, [start, start + len(values)])
        falls[np.clip(indptr[low:high] - start, 0, len(values) - 1)] = False
        if falls.any():
            return start + int(falls.argmax())
        start, last = start + len(values), values[-1]
    return None


def has_classes(y: Entry | None) -> bool:
    """Whether targets are classes, and not numbers to predict."""
    return y is not None and y.dtype == "int64" and len(y.shape) == 1
