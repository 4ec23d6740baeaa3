"""Arrow's IPC files, which are Feather 2, and its streams."""

import mmap
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from hopstore.io.sheets.arrow_messages import framed, messages
from hopstore.io.sheets.sheet import Role
from hopstore.io.sheets.stored import StoredFile, scratch
from hopstore.io.sheets.tables import SchemaSheet, pieces
from hopstore.io.sheets.typed import no_rows, plain

_WHOLE_BYTES = 16 << 20  # A larger batch is read through a scratch file.
_COLUMNS_AT_ONCE = 8  # Touching one may bring in 2 MiB around it.


class ArrowSheet(SchemaSheet):
    def __init__(self, file: StoredFile, role: Role) -> None:
        self._file = file
        with self._errors():
            total = sum(each.rows for each in messages(file))
            with ExitStack() as stack:
                schema = _Feed(file, stack).reader().schema
                names = schema.names  # They are decoded only now.
        if total == 0 or not names:
            raise no_rows(file.path)
        super().__init__(file.path, schema, role, f"Arrow{file.note}", total)

    def close(self) -> None:
        self._file.close()

    def _fields(self, fields: list[int]) -> Iterator[list[pa.Array]]:
        with self._errors(), ExitStack() as stack:
            feed = _Feed(self._file, stack)
            for batch in feed.reader():
                batch.validate()
                for piece in pieces([batch.column(each) for each in fields]):
                    yield feed.detached(piece)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError, struct.error) as error:
            if str(error).startswith("[import]") or getattr(error, "errno", None):
                raise
            is_layout = isinstance(error, IndexError | struct.error)
            cause = "Its metadata is malformed." if is_layout else str(error).strip()
            path = self._file.path
            raise ValueError(f"[import] {path} is incomplete or damaged. {cause}") from None


class _Feed:
    """The messages of a file as a stream for pyarrow, which takes each body without a copy."""

    closed = False

    def __init__(self, file: StoredFile, stack: ExitStack) -> None:
        self._file = file
        self._stack = stack
        self._messages = messages(file)
        self._held: deque[Any] = deque()
        self._map: mmap.mmap | None = None

    def reader(self) -> pa.ipc.RecordBatchStreamReader:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(pa.PythonFile(self, mode="r"), options=options)

    def read(self, count: int) -> Any:
        if count and not self._held:
            self._load()
        return self._held.popleft() if count and self._held else b""

    def close(self) -> None:
        """pyarrow calls it. The file is the sheet's."""

    def detached(self, arrays: list[pa.Array]) -> list[pa.Array]:
        """Check columns, and copy them out of a scratch file's map, whose pages are then let go."""
        found = []
        for i, each in enumerate(arrays, 1):
            each.validate(full=True)
            found.append(plain(each) if self._map is None else pa.concat_arrays([plain(each)]))
            if self._map is not None and (i % _COLUMNS_AT_ONCE == 0 or i == len(arrays)):
                self._map.madvise(mmap.MADV_DONTNEED)
        return found

    def _load(self) -> None:
        if (message := next(self._messages, None)) is None:
            return
        self._stack.close()
        metadata, self._map = message.metadata, None
        body: Any = b""
        if message.length and message.unpacked_length(self._file) > _WHOLE_BYTES:
            out = self._stack.enter_context(scratch(self._file.path))
            metadata, self._map = message.unpack(self._file, out)
            body = pa.py_buffer(self._map)
        elif message.length:
            body = self._file.read(message.start, message.length)
        self._held.extend([*framed(metadata), body] if len(body) else framed(metadata))
