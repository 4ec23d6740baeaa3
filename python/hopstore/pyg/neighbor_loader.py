"""PyG's NeighborLoader, sampled and gathered by the core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.sampler.base import SubgraphType

from hopstore import _core
from hopstore.comm import Communicator
from hopstore.pyg import inputs, ranks
from hopstore.pyg.loading import Loading
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.source import Source, store_of


class NeighborLoader(Loading, torch_geometric.loader.NeighborLoader):  # type: ignore[misc]
    """Yields PyG's neighbour batches from a `Data`, a `HeteroData`, a dataset or a pair of stores.

    It takes PyG's arguments, and `seed`: with one, the batches depend only on it and the epoch.
    They are made ahead and in order on `num_workers` threads, by default one for each core, and
    are the same for any number. The loader borrows `data`'s tensors, and looks at `data` again
    at each `iter()`. With `device`, every tensor of a batch is there.

    With `fuse="mean"`, `x` has only the rows of the nodes that were expanded, which are all but the
    last hop's, and `x_mean` has the mean of the sampled neighbours' rows for each of those.

    With `comm`, making it is collective: all ranks pass the same seeds, and each gets its share in
    equally many batches. `iter()` is collective only if rank 0 has no `seed`, and `next()` never.
    """

    _op = "NeighborLoader"
    _seeds_name = "input_nodes"

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: torch.Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        seed: int | None = None,
        comm: Communicator | None = None,
        device: Any = None,
        fuse: str | None = None,
        **kwargs: Any,
    ) -> None:
        with ranks.together(self._op, comm):
            if input_time is not None and time_attr is None and neighbor_sampler is None:
                raise ValueError(f"[{self._op}] Expected time_attr to be set, since input_time is.")
            source = self._open(locals())
            self.input_data = inputs.node_input(
                self._op, source, input_nodes, input_time, kwargs.pop("input_id", None)
            )
            self._start(source, comm, kwargs)

    @property
    def node_sampler(self) -> Any:
        return self._sampler

    @node_sampler.setter
    def node_sampler(self, sampler: Any) -> None:
        self._sampler, self._owns_sampler = sampler, False

    def _plan(self, source: Source) -> Plan:
        seeds = self.input_data
        plan: Plan = self._sampler.plan(source, seeds.input_type, has_times=seeds.time is not None)
        return plan

    def _seed_ids(self) -> list[torch.Tensor]:
        return [self.input_data.node]

    def _seed_times(self, plan: Plan) -> torch.Tensor | None:
        times: torch.Tensor | None = self._sampler.seed_times(plan, self.input_data)
        return times

    def _seed_options(self) -> dict[str, Any]:
        return {"node_type": self.input_data.input_type}

    def _metadata(self, seeds: Any, sample: _core.TypedSample) -> tuple[Any, ...]:
        return seeds.input_id, seeds.time

    def _sample_natively(self, seeds: Any, seed: int) -> Output:
        return self._sampler.sample_nodes(seeds, seed)

    def _ask_sampler(self, seeds: Any) -> Output:
        return self._sampler.sample_from_nodes(seeds)

    def _label(self, batch: Any, metadata: tuple[Any, ...]) -> None:
        store = store_of(batch, self.input_data.input_type)
        store["input_id"], store["batch_size"] = metadata[0], len(metadata[0])
        if metadata[1] is not None:
            store["seed_time"] = metadata[1]
