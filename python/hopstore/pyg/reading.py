"""Looks at what a loader's `data` holds now. It copies nothing, and builds only new graphs."""

from __future__ import annotations

from typing import Any

from torch_geometric.data import Data, HeteroData

from hopstore.io.dataset import Dataset
from hopstore.pyg.memo import Memo
from hopstore.pyg.reading_data import read_data
from hopstore.pyg.reading_dataset import read_dataset
from hopstore.pyg.reading_stores import read_stores
from hopstore.pyg.source import Source


def read_source(op: str, data: Any, memo: Memo, gpu: int, custom_cls: Any = None) -> Source:
    """Return `data` as it is, for batches on `gpu`. `memo` has what the caller read before."""
    require_data(op, data)
    if isinstance(data, Data | HeteroData):
        return read_data(op, data, memo, gpu)
    if isinstance(data, Dataset):
        return read_dataset(op, data, gpu, custom_cls)
    return read_stores(op, data[0], data[1], memo, gpu, custom_cls)


def require_data(op: str, data: Any) -> None:
    if not isinstance(data, Data | HeteroData | Dataset) and not is_store_pair(data):
        raise TypeError(
            f"[{op}] Expected a Data, a HeteroData, a hopstore dataset or a (FeatureStore, "
            f"GraphStore) pair, got {_kind_of(data)}."
        )


def is_store_pair(data: Any) -> bool:
    return (
        isinstance(data, tuple | list)
        and len(data) == 2
        and hasattr(data[0], "get_all_tensor_attrs")
        and hasattr(data[1], "get_all_edge_attrs")
    )


def _kind_of(data: Any) -> str:
    if isinstance(data, tuple | list):
        return f"({', '.join(type(part).__name__ for part in data[:4])})"
    return type(data).__name__
