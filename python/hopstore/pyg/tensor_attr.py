"""The key that a feature store's calls take."""

from __future__ import annotations

from typing import Any

from torch_geometric.data import feature_store

UNSET = feature_store.TensorAttr().index


class TensorAttr(feature_store.TensorAttr):  # type: ignore[misc]
    """PyG's, which also takes a NumPy index and never stands for the caller's own object."""

    @classmethod
    def cast(cls, *args: Any, **kwargs: Any) -> TensorAttr:
        given = super().cast(*args, **kwargs)
        if not isinstance(given, feature_store.TensorAttr):
            raise TypeError(f"[FeatureStore] Expected a TensorAttr or its fields, got {given!r}.")
        return cls(given.group_name, given.attr_name, given.index)

    def is_set(self, key: str) -> bool:
        return getattr(self, key) is not UNSET

    def __eq__(self, other: object) -> bool:
        return isinstance(other, feature_store.TensorAttr) and tuple(self) == tuple(other)
