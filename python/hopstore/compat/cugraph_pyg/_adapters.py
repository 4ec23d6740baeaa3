"""The native loaders on cugraph-pyg's stores, with each rank's own seeds and random numbers."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from hopstore import _checks, pyg
from hopstore.compat import _placement
from hopstore.compat._warning import warn
from hopstore.compat.cugraph_pyg._sampled import Sampled, graph_store_of
from hopstore.pyg import inputs
from hopstore.pyg.loading import Loading
from hopstore.pyg.memo import Memo
from hopstore.pyg.reading import read_source

# Each rank has its own seeds, and the sampler is always ours.
_WITHHELD = {"comm", "fuse", "kwargs", "neighbor_sampler"}


class _Adapter(Loading):
    def _view(self, data: Any, options: dict[str, Any]) -> Sampled:
        self._rank = graph_store_of(self._op, data)._place[0]
        self.stores = tuple(data)
        return Sampled(self._op, data[1], options.get("time_attr"))

    def _construct(self, native: type[Any], view: Sampled, options: dict[str, Any]) -> None:
        op, known = self._op, {"custom_cls", "input_id"}
        for kind in (native, torch.utils.data.DataLoader):
            known |= set(inspect.signature(kind.__init__).parameters) - _WITHHELD
        if unknown := sorted(set(options) - known):
            warn(f"[{op}] These arguments are ignored: {', '.join(unknown)}.")
        options = {name: value for name, value in options.items() if name in known}
        options["num_neighbors"] = view.fanouts(options["num_neighbors"])
        if _placement.gpu_in_use() >= 0:
            options.setdefault("device", _placement.result_device())
        if options.get("seed") is not None:
            options["seed"] = _checks.seed(op, "seed", options["seed"]) + self._rank
        if options.get("batch_sampler") is not None:
            del options["batch_size"]
        native.__init__(self, (self.stores[0], view), **options)
        self._seeding.offset = self._rank
        if self.drop_last and len(self) == 0:
            raise ValueError(
                f"[{op}] Expected at least batch_size ({self.batch_size}) seeds with "
                f"drop_last=True, got {len(self.dataset)}."  # type: ignore[arg-type]
            )


class Nodes(_Adapter, pyg.NeighborLoader):
    def __init__(self, data: Any, seeds: Any, times: Any, options: dict[str, Any]) -> None:
        view = self._view(data, options)
        nodes = view.nodes(seeds)
        if times is None and options.get("time_attr") is not None:
            times = _own_times(self._op, data, nodes, options["time_attr"])
        options = {**options, "input_nodes": view.in_batches(*nodes), "input_time": times}
        self._construct(pyg.NeighborLoader, view, options)


class Links(_Adapter, pyg.LinkNeighborLoader):
    def __init__(self, data: Any, seeds: Any, times: Any, options: dict[str, Any]) -> None:
        if (times is None) != (options.get("time_attr") is None):
            warn(f"[{self._op}] Time is ignored, as it takes both time_attr and edge_label_time.")
            times, options = None, {**options, "time_attr": None}
        view = self._view(data, options)
        links = view.in_batches(*view.links(seeds))
        options = {**options, "edge_label_index": links, "edge_label_time": times}
        self._construct(pyg.LinkNeighborLoader, view, options)


def _own_times(op: str, data: Any, nodes: tuple[Any, Any], name: str) -> Any:
    """Return the seeds' feature `name`, if their type has one."""
    source = read_source(op, data, Memo(), -1)
    seeds = inputs.node_input(op, source, nodes, None, None)
    if not isinstance(name, str) or name not in source.nodes[seeds.input_type].values:
        return None
    return data[0].get_tensor(seeds.input_type, name, seeds.node)
