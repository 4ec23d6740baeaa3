"""Tells a text's encoding, and turns it into UTF-8."""

import codecs
from collections.abc import Iterator

from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.sheet import ReadOptions
from hopstore.io.sheets.streams import ByteStream, Pieces

_STEP = 256 << 10
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Its five gaps are read as in Latin-1, from which it differs only in control characters.
_WINDOWS_1252 = "".join(bytes([i]).decode("cp1252", "ignore") or chr(i) for i in range(256))


def wide_encoding(top: bytes) -> str | None:
    """UTF-16 or UTF-32 with its byte order, if a text that starts with `top` is one of them."""
    for mark, name in _MARKS.items():
        if top.startswith(mark):
            return name
    if b"\0" not in top:
        return None
    top = top[: len(top) // 4 * 4] if len(top) > 64 else top

    def plain_characters(name: str) -> int:
        try:
            text = codecs.getincrementaldecoder(name)().decode(top)
        except UnicodeError:
            return 0
        if any(each < " " and each not in "\t\r\n" for each in text):
            return 0
        # Digits, delimiters and line ends are ASCII in any script.
        count = sum(map(str.isascii, text))
        return count if count >= 3 and 8 * count >= len(text) else 0

    best = max(_MARKS.values(), key=plain_characters)
    return best if plain_characters(best) else None


class Decoder:
    """Reads a stream as text. Use either `chunks`, or `readinto` and then `as_utf8`."""

    def __init__(self, stream: ByteStream, options: ReadOptions) -> None:
        self.stream = stream
        self._flag = f"--{options.flag('encoding')}"
        self._is_given = options.encoding is not None
        self._name = self._choose(options.encoding)
        self._source = stream if self._name == "utf-8" else Pieces(self._transcoded())
        self._utf8_line: int | None = None  # The first with a character of several bytes.
        self._other: tuple[int, int] | None = None  # The line and value of the first stray byte.

    def readinto(self, buffer: memoryview) -> int:
        """Fill `buffer` with text that is right as far as it is ASCII."""
        return self._source.readinto(buffer)

    def as_utf8(self, text: bytes, line: int) -> bytes:
        """Finish what `readinto` gave. `text` starts on `line`, and splits no character."""
        if text.isascii() or self._name != "utf-8":
            return text
        stray: int | None = None
        try:
            text.decode()
        except UnicodeDecodeError as error:
            stray = error.start
        if stray is not None and self._other is None:
            self._other = line + text.count(b"\n", 0, stray), text[stray]
        if self._utf8_line is None:
            sound = text if stray is None else text.decode(errors="ignore").encode()
            if not sound.isascii():
                at = len(sound) - len(sound.lstrip(bytes(range(128))))
                self._utf8_line = line + sound.count(b"\n", 0, at)
        if self._other is None:
            return text
        if self._is_given or self._utf8_line is not None:
            raise self._not_utf8(*self._other)
        return codecs.charmap_decode(text, "strict", _WINDOWS_1252)[0].encode()

    def chunks(self) -> Iterator[bytes]:
        """All of the text as UTF-8, in whole characters, without a byte-order mark."""
        line, rest, mark = 1, b"", codecs.BOM_UTF8
        while (more := self._source.read(_STEP) or b"") or rest:
            text = rest + more
            end = len(text)
            if len(more) == _STEP:  # The last character may go on.
                end = next((i for i in range(end - 1, end - 5, -1) if text[i] >> 6 != 2), end)
            text, rest = self.as_utf8(text[:end], line).removeprefix(mark), text[end:]
            line, mark = line + text.count(b"\n"), b""
            if text:
                yield text

    def notes(self) -> list[str]:
        """For a summary: the compression and the encoding, where they are not the usual."""
        name = "Windows-1252 (a guess)" if self._other else self._name.upper()
        return [each for each in (self.stream.compression, name) if each and each != "UTF-8"]

    def warnings(self) -> list[str]:
        if self._other is None:
            return []
        line, byte = self._other
        return [
            f"{self.stream.path}, line {line}: the text is not UTF-8, and is read as Windows-1252 "
            f"(Latin-1), in which the byte {byte:#x} is {_WINDOWS_1252[byte]!r}. {self._flag} "
            "names another encoding."
        ]

    def _choose(self, given: str | None) -> str:
        wide = wide_encoding(self.stream.peek(4096))
        if given is None:
            return wide or "utf-8"
        try:
            name = codecs.lookup(given).name
            "a".encode(name).decode(name)  # Refuses codecs such as base64.
        except (LookupError, ValueError):
            raise ValueError(
                f"[import] Expected {self._flag} to be an encoding such as utf-8, latin-1 or "
                f"cp1251, got {given!r}."
            ) from None
        if name in ("utf-16", "utf-32"):
            return wide if wide and wide.startswith(name) else f"{name}-le"
        return name.removesuffix("-sig")

    def _transcoded(self) -> Iterator[bytes]:
        decoder, line = codecs.getincrementaldecoder(self._name)(), 1
        while True:
            more = self.stream.read(_STEP)
            try:
                text = decoder.decode(more, final=not more).encode()
            except UnicodeError as error:
                got = str(error)
                if isinstance(error, UnicodeDecodeError):
                    line += error.object[: error.start].decode(self._name, "ignore").count("\n")
                    got = f"the bytes 0x{error.object[error.start : error.end].hex()}"
                problem = f"Expected {self._name.upper()} text, got " + (
                    f"{got}. {self._flag} names another encoding."
                    if more
                    else "a file that is incomplete: it ends inside a character."
                )
                raise input_error(self.stream.path, problem, line=line) from None
            if not more:
                return
            line += text.count(b"\n")
            yield text

    def _not_utf8(self, line: int, byte: int) -> ValueError:
        if self._is_given:
            problem = f"Expected UTF-8 text, got the byte {byte:#x}. {self._flag} names another."
        else:
            problem = (
                f"Expected one encoding, got UTF-8 on line {self._utf8_line} and the byte "
                f"{byte:#x}, which is not. Save the file in one, or name it with {self._flag}."
            )
        return input_error(self.stream.path, problem, line=line)
