"""The C API's enums, with its numbers."""

from enum import IntEnum
from typing import Any, TypeVar

_Enum = TypeVar("_Enum", bound=IntEnum)


class WholeMemoryDataType(IntEnum):
    DtUnknown = 0
    DtFloat = 1
    DtHalf = 2
    DtDouble = 3
    DtBF16 = 4
    DtInt = 5
    DtInt64 = 6
    DtInt16 = 7
    DtInt8 = 8
    DtCount = 9


class WholeMemoryMemoryType(IntEnum):
    MtNone = 0
    MtContinuous = 1
    MtChunked = 2
    MtDistributed = 3
    MtHierarchy = 4


class WholeMemoryMemoryLocation(IntEnum):
    MlNone = 0
    MlDevice = 1
    MlHost = 2


class WholeMemoryDistributedBackend(IntEnum):
    DbNone = 0
    DbNCCL = 1
    DbNVSHMEM = 2


class WholeMemoryAccessType(IntEnum):
    AtNone = 0
    AtReadOnly = 1
    AtReadWrite = 2


class WholeMemoryOptimizerType(IntEnum):
    OptNone = 0
    OptSgd = 1
    OptLazyAdam = 2
    OptRmsProp = 3
    OptAdaGrad = 4


class WholeMemoryLogLevel(IntEnum):
    LevFatal = 0
    LevError = 1
    LevWarn = 2
    LevInfo = 3
    LevDebug = 4
    LevTrace = 5


DTYPES = {
    "float32": WholeMemoryDataType.DtFloat,
    "float16": WholeMemoryDataType.DtHalf,
    "float64": WholeMemoryDataType.DtDouble,
    "bfloat16": WholeMemoryDataType.DtBF16,
    "int32": WholeMemoryDataType.DtInt,
    "int64": WholeMemoryDataType.DtInt64,
    "int16": WholeMemoryDataType.DtInt16,
    "int8": WholeMemoryDataType.DtInt8,
}
ITEM_SIZES = {name: int(name.lstrip("bfloatin")) // 8 for name in DTYPES}


def member(op: str, kind: type[_Enum], value: Any) -> _Enum:
    try:
        return kind(value)
    except ValueError:
        raise ValueError(f"[{op}] Expected a {kind.__name__}, got {value!r}.") from None


def name_of_dtype(op: str, dtype: Any) -> str:
    for name, value in DTYPES.items():
        if value == dtype:
            return name
    raise ValueError(f"[{op}] Expected a WholeMemoryDataType that has a size, got {dtype!r}.")


def dtype_of_name(op: str, name: str) -> WholeMemoryDataType:
    if name not in DTYPES:
        raise ValueError(f"[{op}] Expected one of the dtypes {', '.join(DTYPES)}, got {name}.")
    return DTYPES[name]
