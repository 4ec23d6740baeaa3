"""The `id2index` of a node table whose ids have gaps."""

from __future__ import annotations

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors, utils

_MOST_SPREAD = 16  # Ids that lie further apart on average are searched for, to bound memory.


class GappedIds:
    """Gives each id's position among ascending `ids`. Unlike `id2idx`, it refuses any other id."""

    def __init__(self, ids: torch.Tensor) -> None:
        self.ids = _tensors.share(ids)
        is_dense = int(ids[-1]) < _MOST_SPREAD * len(ids)
        self._rows = _tensors.share(utils.id2idx(ids)) if is_dense else None

    def __getitem__(self, ids: torch.Tensor) -> torch.Tensor:
        if self._rows is None:
            rows = torch.searchsorted(self.ids, ids.contiguous()).clamp_(max=len(self.ids) - 1)
        else:
            rows = self._rows[ids.clamp(0, len(self._rows) - 1)]
        if len(absent := ids[self.ids[rows] != ids]):
            raise IndexError(
                f"[Feature] Expected ids that the node table has, got {int(absent[0])}."
            )
        return rows
