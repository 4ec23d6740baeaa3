"""Cuts a text into blocks of whole lines."""

import codecs

import numpy as np
from numpy.typing import NDArray

from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.sheet import BATCH_BYTES, ReadOptions
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.encoding import Decoder

BLOCK_BYTES = BATCH_BYTES
TOP_BYTES = 1 << 20  # What every guess rests on, so that none depends on the blocks.
MAX_ROW_BYTES = 64 << 20

_CTRL_Z = 0x1A


class Blocks:
    """`line` is that of the next block. Whoever uses one without `clean` must advance it."""

    def __init__(self, stream: ByteStream, options: ReadOptions) -> None:
        self.path = stream.path
        self.line = 1
        self.decoder = Decoder(stream, options)
        self.lacks_last_line_end = False
        self._flag = f"--{options.flag('encoding')}"
        self._buffer = bytearray()
        self._rest = memoryview(b"")
        self._has_ended = False

    def read(self, size: int | None = None) -> NDArray[np.uint8]:
        """The next lines as they are in the file, valid until the next call; none at the end."""
        size = size or BLOCK_BYTES
        while True:
            stop = self._fill(size)
            end = stop
            if not self._has_ended:
                # A CR at the very end may be the first half of a CRLF.
                end = self._buffer.rfind(b"\n", 0, stop) + 1
                end = end or self._buffer.rfind(b"\r", 0, stop - 1) + 1
            self._rest = memoryview(self._buffer)[end:stop]
            if end or self._has_ended:
                return np.frombuffer(self._buffer, np.uint8)[:end]
            if stop > MAX_ROW_BYTES:
                problem = f"Expected a line of at most {MAX_ROW_BYTES >> 20} MiB, got a longer one."
                raise input_error(self.path, problem, line=self.line)
            size = min(stop, MAX_ROW_BYTES + 1 - stop)

    def clean(self, block: NDArray[np.uint8]) -> bytes:
        """A block as UTF-8 whose lines end in LF."""
        text = _with_lf(block)
        for control in (0, _CTRL_Z):
            if (at := text.find(control)) >= 0:
                problem = (
                    f"Expected text, got binary data (the byte {control:#04x}): the file is "
                    f"damaged, or has another format or encoding. {self._flag} names an encoding."
                )
                raise input_error(self.path, problem, line=self.line + text.count(b"\n", 0, at))
        if not text.isascii():
            text = self.decoder.as_utf8(text, self.line)
            # Files joined with `cat` have a byte-order mark at the start of later lines too.
            text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        self.line += text.count(b"\n")
        return text

    def read_top(self) -> bytes:
        """The next clean block, of the size that guesses rest on."""
        return self.clean(self.read(TOP_BYTES))

    def skip(self, count: int) -> None:
        """Pass over lines, whatever they hold."""
        while count > 0 and (text := _with_lf(self.read(TOP_BYTES))):
            passed = min(count, text.count(b"\n"))
            self.line, count = self.line + passed, count - passed
            self._rest = memoryview(text.split(b"\n", passed)[-1] + self._rest)

    def _fill(self, size: int) -> int:
        """Put the rest of the last block and `size` more bytes in the buffer. Return their end."""
        held = len(self._rest)
        size = 0 if self._has_ended else size
        if len(self._buffer) <= held + size:
            self._buffer = bytearray(held + size + 4096)
        view = memoryview(self._buffer)
        view[:held] = self._rest
        stop = held + (self.decoder.readinto(view[held : held + size]) if size else 0)
        if stop < held + size:
            self._has_ended = True
            if stop and view[stop - 1] == _CTRL_Z:  # Old Windows tools end a file with it.
                stop -= 1
            if stop and view[stop - 1] not in b"\r\n":
                self.lacks_last_line_end = True
                view[stop] = ord("\n")
                stop += 1
        return stop


def _with_lf(block: NDArray[np.uint8]) -> bytes:
    text = block.tobytes()
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
