"""A stored dataset while it is being written."""

import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hopstore.io.array_writer import ArrayWriter
from hopstore.io.manifest import MANIFEST, Entry, Manifest, parse, serialize
from hopstore.io.staging import staged, write_synced

_HELPERS = 8  # Each open array may be waiting for the disk, and checksums must not queue up.


class Draft:
    """An `owner` is a type's place in the manifest, such as "nodes0" or "edges2"."""

    def __init__(self, path: Path, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self._path = path
        self._stack = stack
        self._helpers = stack.enter_context(ThreadPoolExecutor(_HELPERS, "hopstore-write"))

    def array(
        self, owner: str, role: str, dtype: str, row_shape: tuple[int, ...] = ()
    ) -> ArrayWriter:
        writer = ArrayWriter(self.folder / f"{owner}.{role}.npy", dtype, row_shape, self._helpers)
        self._stack.callback(writer.close)
        return writer

    def whole(self, owner: str, role: str, dtype: str, rows: NDArray[Any]) -> Entry:
        writer = self.array(owner, role, dtype, rows.shape[1:])
        writer.append(rows)
        return writer.finish()

    def ids(self, owner: str, dtype: str, chunks: Iterable[Any]) -> Entry:
        """Write Arrow arrays of "int64", "uint64" or "string"."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        path, count, crc32 = self.folder / f"{owner}.ids.parquet", 0, 0
        schema = pa.schema({"id": pa.large_string() if dtype == "string" else dtype})
        with path.open("x+b") as stream:
            with pq.ParquetWriter(stream, schema, use_dictionary=False) as writer:
                for chunk in chunks:
                    writer.write_table(pa.table({"id": chunk}, schema))
                    count += len(chunk)
            stream.seek(0)
            while block := stream.read(1 << 20):
                crc32 = zlib.crc32(block, crc32)
            os.fsync(stream.fileno())
            return Entry(path.name, dtype, (count,), stream.tell(), f"{crc32:08x}")

    def finish(self, manifest: Manifest) -> None:
        text = serialize(manifest)
        try:
            parse(text)  # What cannot be opened must not replace what can.
        except ValueError as error:
            raise ValueError(f"[write] {self._path}: {error}") from None
        write_synced(self.folder / MANIFEST, text)


@contextmanager
def drafting(path: str | os.PathLike[str]) -> Iterator[Draft]:
    """Yield a draft that replaces `path` if the block, which ends with `finish`, does not raise."""
    try:
        with staged(Path(path)) as folder, ExitStack() as stack:
            yield Draft(Path(path), folder, stack)
    except OSError as error:
        if error.errno is None:
            raise
        # The system's message would name a hidden folder that is gone by now, or no file at all.
        reason = str(error.strerror).removeprefix("[import] ")
        raise OSError(
            error.errno, f"[write] {path}: Could not write the dataset: {reason}."
        ) from None
