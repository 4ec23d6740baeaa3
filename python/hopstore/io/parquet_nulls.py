"""The null counts in a Parquet footer, which is written in Thrift's compact protocol.

pyarrow offers them too, but aborts the process where a column's metadata is damaged.
"""

from typing import Any, BinaryIO

# FileMetaData.row_groups, .columns, .meta_data, .statistics and .null_count, in parquet.thrift.
_FIELDS = (4, 1, 3, 12, 3)

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def null_counts(stream: BinaryIO) -> list[list[int | None]]:
    """Return each row group's count for each leaf column, or None where the writer gave none."""
    stream.seek(-8, 2)
    size = int.from_bytes(stream.read(4), "little")
    stream.seek(-8 - size, 2)
    try:
        groups = _Decoder(stream.read(size)).value(_STRUCT, _FIELDS)
        return [[count if type(count) is int else None for count in group] for group in groups]
    except (IndexError, TypeError, RecursionError):
        raise ValueError("Its footer is malformed.") from None


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def value(self, kind: int, fields: tuple[int, ...] = ()) -> Any:
        """Read a value. Of a struct, keep only what the nested `fields` lead to."""
        if _I16 <= kind <= _I64:
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _STRUCT:
            return self._struct(fields)
        if kind in (_LIST, _SET):
            count, item = divmod(self._byte(), 16)
            return [self.value(item, fields) for _ in range(self._count(count))]
        if kind not in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
            raise TypeError  # Parquet uses no other.
        size = self._varint() if kind == _BINARY else 8 if kind == _DOUBLE else 1
        self._at += size
        return None

    def _struct(self, fields: tuple[int, ...]) -> Any:
        kept, field = None, 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            field = field + step if step else self.value(_I16)
            if kind in (_TRUE, _FALSE):  # A field's type is all there is of its bool.
                continue
            if fields and field == fields[0]:
                kept = self.value(kind, fields[1:])
            else:
                self.value(kind)
        return kept

    def _count(self, short: int) -> int:
        count = self._varint() if short == 15 else short
        if count > len(self._data) - self._at:
            raise IndexError
        return count

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._byte()) >= 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift
