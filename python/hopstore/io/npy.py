"""The one form of .npy file that hopstore stores: little-endian, C order, data at byte 4096."""

import math
from collections.abc import Sequence

DATA_OFFSET = 4096

# .npy has no bfloat16, so its bits are stored as uint16 and only the manifest knows better.
DESCRIPTORS = {
    "bool": "|b1",
    "int8": "|i1",
    "uint8": "|u1",
    "int16": "<i2",
    "uint16": "<u2",
    "int32": "<i4",
    "uint32": "<u4",
    "int64": "<i8",
    "uint64": "<u8",
    "float16": "<f2",
    "bfloat16": "<u2",
    "float32": "<f4",
    "float64": "<f8",
}

_MAGIC = b"\x93NUMPY\x01\x00"


def item_size(dtype: str) -> int:
    return int(DESCRIPTORS[dtype][2:])


def file_size(dtype: str, shape: Sequence[int]) -> int:
    return DATA_OFFSET + math.prod(shape) * item_size(dtype)


def header(dtype: str, shape: Sequence[int]) -> bytes:
    """The bytes before the data. Readers compare them instead of evaluating Python syntax."""
    text = f"{{'descr': '{DESCRIPTORS[dtype]}', 'fortran_order': False, 'shape': {tuple(shape)}, }}"
    length = DATA_OFFSET - len(_MAGIC) - 2
    return _MAGIC + length.to_bytes(2, "little") + text.ljust(length - 1).encode() + b"\n"
