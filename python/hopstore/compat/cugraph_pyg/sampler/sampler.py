"""cugraph-pyg's sampler of a pair of stores, and the batches of its samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torch_geometric.sampler import EdgeSamplerInput, NodeSamplerInput

from hopstore.compat.cugraph_pyg import _adapters
from hopstore.compat.cugraph_pyg._sampled import graph_store_of
from hopstore.compat.cugraph_pyg.sampler.distributed_sampler import BaseDistributedSampler
from hopstore.pyg.plan import Output


class BaseSampler:
    """Unlike PyG's samplers it takes all seeds at once, and yields a sample for each batch."""

    def __init__(self, sampler: BaseDistributedSampler, data: Any, batch_size: int = 16) -> None:
        op = "BaseSampler"
        if not isinstance(sampler, BaseDistributedSampler) or not sampler.options:
            raise TypeError(f"[{op}] Expected a DistributedNeighborSampler, got {type(sampler)}.")
        if type(sampler).sample_batches is not BaseDistributedSampler.sample_batches:
            raise NotImplementedError(f"[{op}] Expected no sample_batches of a subclass's own.")
        if graph_store_of(op, data) is not sampler._graph:
            raise ValueError(f"[{op}] Expected the graph store of the sampler, got another.")
        self._data = data
        self._options = {**sampler.options, "batch_size": batch_size}

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Iterator[Output]:
        seeds = index.input_type, index.node
        return _samples(_adapters.Nodes(self._data, seeds, index.time, self._for(index)))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: Any = None, **kwargs: Any
    ) -> Iterator[Output]:
        seeds = index.input_type, (index.row, index.col)
        options = {**self._for(index), "edge_label": index.label, "neg_sampling": neg_sampling}
        return _samples(_adapters.Links(self._data, seeds, index.time, options))

    def _for(self, index: Any) -> dict[str, Any]:
        return {**self._options, "input_id": index.input_id, "filter_per_worker": False}


class SampleIterator:
    """Yields the batch of each of a BaseSampler's samples. `data` is that sampler's."""

    def __init__(self, data: Any, output_iter: Iterable[Output]) -> None:
        graph_store_of("SampleIterator", data)
        self._data, self._outputs = data, iter(output_iter)

    def __iter__(self) -> SampleIterator:
        return self

    def __next__(self) -> Any:
        out = next(self._outputs)
        loader = getattr(out, "_loader", None)
        if loader is None or any(
            a is not b for a, b in zip(loader.stores, self._data, strict=True)
        ):
            raise ValueError(
                "[SampleIterator] Expected the samples of a BaseSampler of the same stores."
            )
        return loader.filter_fn(out)


def options_of(op: str, sampler: Any, data: Any) -> dict[str, Any]:
    """Return the arguments with which a native loader of `data` samples as `sampler` does."""
    store, methods = graph_store_of(op, data), ("sample_from_nodes", "sample_from_edges")
    if any(getattr(type(sampler), m, None) is not getattr(BaseSampler, m) for m in methods):
        raise NotImplementedError(
            f"[{op}] Expected a cugraph_pyg BaseSampler with its own methods, got {type(sampler)}. "
            "hopstore.pyg's loaders take a custom neighbor_sampler."
        )
    if store is not sampler._data[1]:
        raise ValueError(f"[{op}] Expected the graph store of the sampler, got another.")
    options: dict[str, Any] = sampler._options
    return options


def _samples(loader: _adapters.Nodes | _adapters.Links) -> Iterator[Output]:
    for positions in loader.batch_sampler or ():
        out = loader.collate_fn(positions)
        out._loader = loader
        yield out
