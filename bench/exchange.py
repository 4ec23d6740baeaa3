"""The peer across ranks: torch's all-to-all on gloo, with every large buffer reused."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import workload


@cache
def group() -> Any:
    distributed = torch.distributed
    store = Path(os.environ["TORCHELASTIC_RUN_ID"], "store")  # That is the section's own folder.
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    return distributed


def share(rank: int, size: int) -> range:
    step = -(-workload.num_nodes() // size)
    return range(workload.num_nodes())[rank * step : (rank + 1) * step]


def own_share() -> range:
    return share(group().get_rank(), group().get_world_size())


@dataclass
class Routed:
    """Node ids that have gone to their owners."""

    order: torch.Tensor  # Of this rank's ids, by owner.
    wanted: list[int]  # From each rank.
    served: list[int]
    asked: torch.Tensor  # Rows of this rank's shard.


def route(ids: torch.Tensor) -> Routed:
    size = group().get_world_size()
    owners = (ids // len(share(0, size))).to(torch.uint8)
    order = owners.argsort(stable=True)
    wanted = owners.bincount(minlength=size)
    served = swap(wanted, [1] * size, [1] * size).tolist()
    asked = swap(ids[order], wanted.tolist(), served)
    return Routed(order, wanted.tolist(), served, asked - own_share().start)


def swap(values: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
    out = values.new_empty(sum(received))
    group().all_to_all_single(out, values, received, sent)
    return out


class ShardedRows:
    """This rank's rows of "x" or "y". A result is valid until the next gather."""

    def __init__(self, name: str, most: int) -> None:
        own = own_share()
        self._shard = torch.from_numpy(workload.mapped(name)[own.start : own.stop].copy())
        row = self._shard.shape[1:]
        self._sent = self._shard.new_empty(group().get_world_size() * most, *row)
        self._received, self._out = self._shard.new_empty(2, most, *row)

    def gather(self, routed: Routed) -> torch.Tensor:
        order = routed.order
        sent, received = self._sent[: len(routed.asked)], self._received[: len(order)]
        torch.index_select(self._shard, 0, routed.asked, out=sent)
        group().all_to_all_single(received, sent, routed.wanted, routed.served)
        places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
        return torch.index_select(received, 0, places, out=self._out[: len(order)])
