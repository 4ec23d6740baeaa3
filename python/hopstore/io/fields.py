"""What the manifests of datasets and checkpoints share: the frame, and checks of single fields.

Errors are ValueError, to which the caller adds the operation and the file's name.
"""

import json
import re
import reprlib
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

MAX_DIMENSIONS = 8

_CHECKSUM = re.compile(rb'"manifest_crc32": "([0-9a-f]{8})"\n}\n\Z')


@dataclass(frozen=True)
class Kind:
    """A kind of stored folder."""

    noun: str
    writer: str  # The operation that errors name while it is written.
    advice: str  # For one who gave a file in its place.
    manifest: str
    format: str
    version: int
    data_file: re.Pattern[str]


@dataclass(frozen=True)
class Layout:
    """One file. `size` covers all of it, header included."""

    file: str
    dtype: str
    shape: tuple[int, ...]
    size: int


def to_document(kind: Kind, content: dict[str, Any]) -> bytes:
    """Returns JSON that starts with the format and ends with a checksum of itself."""
    document = {"format": kind.format, "format_version": kind.version, **content}
    text = json.dumps({**document, "manifest_crc32": ""}, indent=2).encode()
    head = text[: text.rindex(b'"manifest_crc32"')]
    return head + b'"manifest_crc32": "%08x"\n}\n' % zlib.crc32(head)


def from_document(kind: Kind, text: bytes, keys: Collection[str]) -> dict[str, Any]:
    """Checks the format, its version, and that the content has just `keys`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Expected JSON, got a damaged or incomplete file ({error}).") from None
    require(isinstance(document, dict), "the manifest", "an object", document)
    name = document.get("format")
    require(name == kind.format, "format", repr(kind.format), name)
    version = count(document.get("format_version"), "format_version")
    if version > kind.version:
        raise ValueError(
            f"Expected format version {kind.version}, got the newer version {version}. "
            f"Upgrade hopstore to read this {kind.noun}."
        )
    require(version == kind.version, "format_version", str(kind.version), version)
    members(document, "the manifest", ("format", "format_version", *keys, "manifest_crc32"))
    return dict(document)


def require_unchanged(text: bytes) -> None:
    found = _CHECKSUM.search(text)
    if found is None or int(found[1], 16) != zlib.crc32(text[: found.start()]):
        raise ValueError(
            "Expected it to match its own checksum, got a file changed since it was written."
        )


def require(holds: bool, where: str, expected: str, got: object) -> None:
    if not holds:
        raise ValueError(f"Expected {where} to be {expected}, got {reprlib.repr(got)}.")


def count(value: Any, where: str) -> int:
    require(type(value) is int and 0 <= value < 2**63, where, "an integer in [0, 2^63)", value)
    return int(value)


def hexadecimal(value: Any, where: str, digits: int) -> str:
    is_hex = isinstance(value, str) and bool(re.fullmatch(f"[0-9a-f]{{{digits}}}", value))
    require(is_hex, where, f"{digits} hexadecimal digits", value)
    return str(value)


def sizes(value: Any, where: str, least: int, most: int) -> tuple[int, ...]:
    fits = isinstance(value, list) and least <= len(value) <= most
    require(fits, where, f"a list of at least {least} and at most {most} sizes", value)
    return tuple(count(extent, f"each size in {where}") for extent in value)


def distinct(values: list[Any], where: str) -> None:
    require(len(set(values)) == len(values), f"the {where}", "distinct", values)


def members(
    value: Any, where: str, required: Collection[str], optional: Collection[str] = ()
) -> None:
    require(isinstance(value, dict), where, "an object", value)
    for key in required:
        if key not in value:
            raise ValueError(f"Expected {key!r} in {where}, got only {reprlib.repr(list(value))}.")
    for key in value:
        known = key in required or key in optional
        require(known, f"each key of {where}", f"one of {[*required, *optional]}", key)
