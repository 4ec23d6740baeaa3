"""Numbers of bytes, as people write them."""

import operator
import re
from typing import Any

_SIZE = re.compile(r"\s*([0-9]{1,19}(?:\.[0-9]*)?)\s*(?:([kmgt])(i?))?(b?)\s*", re.IGNORECASE)


def parse_size(op: str, name: str, value: Any) -> int:
    """Return the bytes of an integer or of text: 1GiB and 1G are 1024^3, and 1GB is 10^9."""
    expected = f"[{op}] Expected {name} to be a size such as '2GiB' or '500MB', got {value!r}."
    if isinstance(value, str):
        if not (found := _SIZE.fullmatch(value)):
            raise ValueError(expected)
        number, prefix, binary, unit = found.groups()
        base = 1000 if unit and not binary else 1024
        size = int(float(number) * base ** " kmgt".index((prefix or " ").lower()))
    elif isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(expected)
    else:
        size = operator.index(value)
    if not 0 <= size < 1 << 62:
        raise ValueError(expected)
    return size


def show_size(size: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"
