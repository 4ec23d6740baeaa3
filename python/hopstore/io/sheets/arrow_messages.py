"""Splits Arrow's IPC formats into messages, and unpacks a large batch without holding it.

pyarrow reads and decompresses a record batch whole, and writers make batches of gigabytes. So the
few fields that locate a batch's buffers are read here, from the FlatBuffers of Arrow's File.fbs and
Message.fbs. pyarrow still verifies and decodes every message.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from hopstore.io.sheets.stored import StoredFile, incomplete

FILE_MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"

_MAX_METADATA_BYTES = 256 << 20
_COPY_BYTES = 1 << 20
_CODECS = ("lz4", "zstd")
_RECORD_BATCH = 3
_AS_IT_IS = struct.pack("<q", -1)  # For the length before a buffer that is not compressed.


class _Table:
    """A table in a FlatBuffer. Reading outside of `data` raises `struct.error`."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self.at = pointer + self._number("I", pointer)

    def field(self, slot: int) -> int | None:
        vtable = self.at - self._number("i", self.at)
        is_there = 4 + 2 * slot < self._number("H", vtable)
        offset = self._number("H", vtable + 4 + 2 * slot) if is_there else 0
        return self.at + offset if offset else None

    def scalar(self, slot: int, code: str) -> int:
        return 0 if (at := self.field(slot)) is None else self._number(code, at)

    def table(self, slot: int) -> "_Table | None":
        return None if (at := self.field(slot)) is None else _Table(self._data, at)

    def structs(self, slot: int, layout: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The place and the fields of each struct in a vector."""
        if (at := self.field(slot)) is not None:
            at += self._number("I", at)
            for i in range(self._number("I", at)):
                place = at + 4 + i * struct.calcsize(layout)
                yield place, struct.unpack_from(layout, self._data, place)

    def _number(self, code: str, at: int) -> int:
        if at < 0:
            raise struct.error
        return int(struct.unpack_from("<" + code, self._data, at)[0])


@dataclass(frozen=True)
class Message:
    metadata: bytes
    start: int  # Of the body, in the file.

    @property
    def length(self) -> int:
        return _Table(self.metadata).scalar(3, "q")

    @property
    def is_batch(self) -> bool:
        return _Table(self.metadata).scalar(1, "B") == _RECORD_BATCH

    @property
    def rows(self) -> int:
        batch = _Table(self.metadata).table(2)
        return batch.scalar(0, "q") if batch is not None and self.is_batch else 0

    def unpacked_length(self, file: StoredFile) -> int:
        codec, buffers = self._buffers()
        if codec is None:
            return self.length
        return sum(max(_declared(file, start), size) for _, start, size in buffers if size)

    def unpack(self, file: StoredFile, out: IO[bytes]) -> tuple[bytes, mmap.mmap]:
        """Write a batch's buffers decompressed to `out`. Return metadata for that, and its map."""
        codec, buffers = self._buffers()
        metadata = bytearray(self.metadata)
        with pa.OSFile(file.location) as whole:
            for place, start, size in buffers:
                source, first = whole.get_stream(start, size), out.tell()
                if codec is not None and size:
                    out.write(_AS_IT_IS)
                    source, size = whole.get_stream(start + 8, size - 8), size - 8
                    if (declared := _declared(file, start)) != -1:
                        source, size = pa.CompressedInputStream(source, codec), declared
                while size > 0 and (piece := source.read(min(size, _COPY_BYTES))):
                    size -= out.write(piece)
                if size:
                    raise ValueError("A buffer is shorter than it declares.")
                struct.pack_into("<qq", metadata, place, first, out.tell() - first)
                out.write(bytes(8 - out.tell() % 8))
        out.flush()
        struct.pack_into("<q", metadata, _Table(self.metadata).field(3) or 0, out.tell())
        return bytes(metadata), mmap.mmap(out.fileno(), 0, prot=mmap.PROT_READ)

    def _buffers(self) -> tuple[str | None, list[tuple[int, int, int]]]:
        """The codec, and each buffer's place in the metadata, start in the file and size."""
        batch = _Table(self.metadata).table(2)
        if batch is not None and not self.is_batch:  # A dictionary wraps one.
            batch = batch.table(1)
        if batch is None:
            raise struct.error
        compression, buffers = batch.table(3), list(batch.structs(2, "<qq"))
        is_outside = any(min(each) < 0 or sum(each) > self.length for _, each in buffers)
        if is_outside or sum(size for _, (_, size) in buffers) > self.length:
            raise ValueError("A buffer lies outside its batch.")
        codec = None if compression is None else _CODECS[compression.scalar(0, "B")]
        return codec, [(place, self.start + at, size) for place, (at, size) in buffers]


def messages(file: StoredFile) -> Iterator[Message]:
    """The schema, and then dictionaries and batches. Reads no body, but checks that it is there."""
    if file.read(0, min(file.size, 6)) != FILE_MAGIC:
        at = 0
        # A stream may end without its mark, but not within it.
        while at < file.size and (message := _message_at(file, at)):
            yield message
            at = message.start + message.length
        return
    if file.size < 18 or file.read(file.size - 6, 6) != FILE_MAGIC:
        raise incomplete(file.path, "it lacks Arrow's footer")
    size = int.from_bytes(file.read(file.size - 10, 4), "little")
    footer = _Table(data := _metadata(file, file.size - 10 - size, size))
    if (schema := footer.table(1)) is None:
        raise struct.error
    # Only the footer is sure to have the schema. This is a message that points to it there: the
    # root's place, a vtable, and the fields header, version and header_type.
    layout = "<I 5H2x iIhBx 4x"
    pointer, version = struct.calcsize(layout) - 20 + schema.at, footer.scalar(0, "h")
    yield Message(struct.pack(layout, 16, 10, 12, 8, 10, 4, 12, pointer, version, 1) + data, 0)
    for slot in (2, 3):
        for _, (at, _, _) in footer.structs(slot, "<qi4xq"):
            if (message := _message_at(file, at)) is None:
                raise struct.error
            yield message


def framed(metadata: bytes) -> list[bytes]:
    """What goes before a body in a stream, in the pieces that pyarrow asks for."""
    metadata += bytes(-len(metadata) % 8)
    return [CONTINUATION, struct.pack("<i", len(metadata)), metadata]


def _message_at(file: StoredFile, at: int) -> Message | None:
    at += 4 * (file.read(at, 4) == CONTINUATION)
    if (size := int.from_bytes(file.read(at, 4), "little")) == 0:
        if file.read(0, 6) != FILE_MAGIC and at + 4 < file.size:
            problem = f"[import] {file.path} goes on after its Arrow stream has ended."
            raise ValueError(f"{problem} Give each stream as a file of its own.")
        return None
    message = Message(_metadata(file, at + 4, size), at + 4 + size)
    if not 0 <= message.length <= file.size - message.start:
        raise incomplete(file.path, "it ends within a batch")
    return message


def _metadata(file: StoredFile, at: int, size: int) -> bytes:
    if size > _MAX_METADATA_BYTES:
        raise struct.error
    return file.read(at, size)


def _declared(file: StoredFile, start: int) -> int:
    return int.from_bytes(file.read(start, 8), "little", signed=True)
