"""The class of upstream's native module that its Python interface exposes."""

from __future__ import annotations

from typing import Any

from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._segments import Shard

__all__ = ["SharedTensor"]


class SharedTensor:
    """One GPU segment of a `UnifiedTensor`, perhaps another process's."""

    def __init__(self) -> None:
        self._shard: Shard | None = None

    def from_cuda_ipc(self, cuda_ipc: Any) -> None:
        """Take `(device, handle, shape)`, an entry of the list that `share_ipc` returns."""
        self._shard = Shard.of_ipc("SharedTensor.from_cuda_ipc", cuda_ipc)

    def share_cuda_ipc(self) -> tuple[int, Shard, list[int]]:
        shard = self._shard
        expect("SharedTensor", shard, "from_cuda_ipc to be called first", "an empty SharedTensor")
        assert shard is not None
        return shard.ipc()
