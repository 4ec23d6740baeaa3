"""Reads a plain or gzipped file once, as blocks of whole UTF-8 lines that end in LF."""

import codecs
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.streams import ByteStream

BLOCK_BYTES = 8 << 20
MAX_ROW_BYTES = 64 << 20

_OTHER_FORMATS = {
    rb"PAR1\x15": "Parquet",
    rb"ARROW1\0": "Arrow",
    rb"\x93NUMPY": "NumPy",
    rb"PK\x03\x04": "zip (or .npz or .xlsx)",
    rb"BZh[1-9]1AY&SY": "bzip2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\xfd7zXZ": "xz",
    # Text, but its size line would pass for an edge.
    rb"(?i)(\xef\xbb\xbf)?\s*%+MatrixMarket": "Matrix Market",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON",
}


def read_blocks(stream: ByteStream) -> Generator[bytes, None, None]:
    path, line, rest = stream.path, 1, b""
    for chunk in _as_utf8(path, iter(lambda: stream.read(BLOCK_BYTES), b"")):
        rest += chunk
        # A CR at the very end may be the first half of a CRLF.
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1
        if end > 0:
            block, rest = _clean(path, rest[:end], line), rest[end:]
            line += block.count(b"\n")
            yield block
        elif len(rest) > MAX_ROW_BYTES:
            problem = f"Expected a line of at most {MAX_ROW_BYTES >> 20} MiB, got a longer one."
            raise input_error(path, problem, line=line)
    if rest:
        yield _clean(path, rest + b"\n", line)


def _as_utf8(path: Path, chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    for magic, name in _OTHER_FORMATS.items():
        if re.match(magic, first[:256]):
            problem = f"Expected delimited text, plain or gzipped, got a {name} file."
            raise input_error(path, f"{problem} This release does not read those.")
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield first
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder("utf-16")()
    try:
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        problem = f"Expected UTF-16 text after its byte-order mark, got {error.reason}."
        raise input_error(path, problem) from None


def _clean(path: Path, block: bytes, line: int) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Ctrl-Z is what old Windows tools leave at the end; it would become part of an id.
    for control in (b"\0", b"\x1a"):
        if (at := block.find(control)) >= 0:
            problem = f"Expected text, got binary data (the byte 0x{control.hex()})."
            raise input_error(path, problem, line=line + block.count(b"\n", 0, at))
    if block.isascii():
        return block
    try:
        block.decode()
    except UnicodeDecodeError as error:
        problem = (
            f"Expected UTF-8 text, got the byte {block[error.start]:#x}: the file is binary or "
            "has another encoding. Save it as UTF-8."
        )
        raise input_error(path, problem, line=line + block.count(b"\n", 0, error.start)) from None
    # Files joined with `cat` have a byte-order mark at the start of later lines too.
    return block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
