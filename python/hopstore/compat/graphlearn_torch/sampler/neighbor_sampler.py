"""Samples the neighbours of nodes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from hopstore import _arrays, _checks, _core
from hopstore.compat._torch import torch
from hopstore.compat._warning import warn
from hopstore.compat.graphlearn_torch import _devices, _tensors
from hopstore.compat.graphlearn_torch._arguments import (
    checked_direction,
    checked_edge_types,
    node_types_of,
    older_order,
)
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data.graph import Graph
from hopstore.compat.graphlearn_torch.sampler import _plans
from hopstore.compat.graphlearn_torch.sampler._plans import OP, Ids, Plan, Step, Way
from hopstore.compat.graphlearn_torch.sampler.base import (
    BaseSampler,
    EdgeIndex,
    HeteroSamplerOutput,
    NeighborOutput,
    NodeSamplerInput,
    SamplerOutput,
)
from hopstore.compat.graphlearn_torch.typing import EdgeType, NodeType, reverse_edge_type


def checked_seeds(op: str, name: str, value: Any) -> Ids:
    """Return a copy on the host."""
    seeds: Ids = _tensors.as_ids(op, name, value).cpu().numpy().copy()
    if seeds.min(initial=0) < 0:
        raise IndexError(
            f"[{op}] Expected {name} of 0 or more, got {seeds.min()} at position {seeds.argmin()}."
        )
    return seeds


def filed_under(etype: EdgeType, edge_dir: str) -> EdgeType:
    """Return the type of the edges from the neighbours to the nodes that were expanded."""
    return reverse_edge_type(etype) if edge_dir == "out" else etype


def _warn_of_other_direction(graph: Any, edge_dir: str) -> None:
    """The stored rows are always what is expanded, so ids would be filed under the wrong type."""
    wanted = "CSR" if edge_dir == "out" else "CSC"
    for etype, each in graph.items() if isinstance(graph, Mapping) else ():
        if etype[0] != etype[2] and each._stored.layout != wanted:
            warn(
                f"[{OP}] Expected {etype} in {wanted} for edge_dir={edge_dir!r}, got "
                f"{each._stored.layout}, so its two node types are taken for each other. Pass the "
                "edge_dir that the graph was built for."
            )
            return


class NeighborSampler(BaseSampler):
    """Draws from each node's stored row, without replacement.

    With `seed`, a sampler's n-th call always gives the same. Without, each call draws from torch's
    generator. `with_neg` and `strategy` have no effect.
    """

    @older_order(5, "strategy", "edge_dir")
    def __init__(
        self,
        graph: Any,
        num_neighbors: Any = None,
        device: Any = "cuda:0",
        with_edge: bool = False,
        with_neg: bool = False,
        with_weight: bool = False,
        strategy: str = "random",
        edge_dir: str = "out",
        seed: int | None = None,
    ) -> None:
        self.graph = graph
        if isinstance(graph, Mapping):
            checked_edge_types(OP, graph)
        graphs = list(self._graphs.values())
        expect(OP, graphs, "a Graph or a dict of them", "an empty dict")
        for each in graphs:
            expect(OP, isinstance(each, Graph), "a Graph or a dict of them", type(each).__name__)
            rule = "a whole graph, since sampling a part needs glt.distributed"
            expect(OP, not each._stored._has_foreign_ids, rule, "one fragment of several")
        has_weights = any(each._stored.edge_weights is not None for each in graphs)
        expect(OP, has_weights or not with_weight, "edge_weights for with_weight=True", "none")
        self.num_neighbors = num_neighbors
        if num_neighbors is not None:
            fanouts = self._fanouts()
            self.num_neighbors = fanouts[None] if self.edge_types is None else fanouts
        on_host = any(each.mode == "CPU" for each in graphs)
        self.device = _devices.torch_device(-1 if on_host else _devices.gpu_of(OP, device))
        self.with_edge = with_edge
        self.with_neg = with_neg
        self.with_weight = with_weight
        self.strategy = strategy
        self.edge_dir = checked_direction(OP, edge_dir)
        _warn_of_other_direction(graph, self.edge_dir)
        self.seed = None if seed is None else _checks.seed(OP, "seed", seed)
        self._calls = itertools.count()
        self._plans: dict[Any, Plan] = {}

    @property
    def edge_types(self) -> list[EdgeType] | None:
        return list(self.graph) if isinstance(self.graph, Mapping) else None

    @property
    def num_hops(self) -> int:
        return len(next(iter(self._fanouts().values())))

    def sample_one_hop(
        self, input_seeds: Any, req_num: int, etype: EdgeType | None = None
    ) -> NeighborOutput:
        """Take `req_num` neighbours of each seed, or all if that is negative or no fewer."""
        op, graphs = "sample_one_hop", self._graphs
        key = None if self.edge_types is None else etype
        expect(op, key in graphs, f"etype to be one of {self.edge_types}", repr(etype))
        step = Step(graphs[key].graph_handler, (_checks.integer(op, "req_num", req_num),), 0, 1)
        seeds = checked_seeds(op, "input_seeds", input_seeds)
        plan, sample = self._sample(self._way((step,), 0), seeds)
        found, expanded = _arrays.to_torch(sample.edges[0].ends)
        return NeighborOutput(
            _arrays.to_torch(sample.nodes[1].ids)[found],
            torch.bincount(expanded, minlength=len(seeds)),
            plan.edge_ids(step, sample.edges[0]),
        )

    def sample_from_nodes(self, inputs: Any, **kwargs: Any) -> SamplerOutput | HeteroSamplerOutput:
        """Sample hop by hop, each expanding the nodes that the one before found first."""
        op, inputs = "sample_from_nodes", NodeSamplerInput.cast(inputs)
        seeds = _plans.distinct(checked_seeds(op, "seeds", inputs.node))
        return self._read(*self._sample(self._hops(op, inputs.input_type), seeds), seeds)[0]

    def sample_pyg_v1(self, ids: Any) -> tuple[int, torch.Tensor, list[EdgeIndex]]:
        """Return the number of distinct seeds, all nodes, and the hops from the last to the first.

        Each hop expands all nodes so far.
        """
        op = "sample_pyg_v1"
        seeds = _plans.distinct(checked_seeds(op, "ids", ids))
        plan, sample = self._sample(self._layers(op), seeds)
        return plan.layers(sample, seeds)

    def __getstate__(self) -> dict[str, Any]:
        made = next(self._calls)
        self._calls = itertools.count(made)
        return vars(self) | {"_plans": {}, "_calls": made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _calls=itertools.count(state["_calls"]))

    @property
    def _graphs(self) -> Mapping[Any, Any]:
        return self.graph if isinstance(self.graph, Mapping) else {None: self.graph}

    def _fanouts(self) -> dict[Any, list[int]]:
        given, keys = self.num_neighbors, list(self._graphs)
        expect(OP, given is not None, "num_neighbors to have a fan-out for each hop", None)
        if self.edge_types is None or not isinstance(given, Mapping):
            return dict.fromkeys(keys, _checks.integers(OP, "num_neighbors", given))
        for key in keys:
            expect(OP, key in given, "num_neighbors for each edge type", f"none for {key}")
        fanouts = {key: _checks.integers(OP, "num_neighbors", given[key]) for key in keys}
        is_even = len(set(map(len, fanouts.values()))) == 1
        expect(OP, is_even, "num_neighbors of one length for all edge types", fanouts)
        return fanouts

    def _way(self, steps: tuple[Step, ...], seed_type: Any) -> Way:
        gpu = _devices.gpu_of(OP, self.device)
        return Way(steps, seed_type, gpu, bool(self.with_edge), bool(self.with_weight))

    def _require_own_hop(self, op: str) -> None:
        if type(self).sample_one_hop is not NeighborSampler.sample_one_hop:
            raise NotImplementedError(
                f"[{op}] It makes all hops in one call, and would not use "
                f"{type(self).__name__}.sample_one_hop. Override it too."
            )

    def _hops(self, op: str, input_type: NodeType | None) -> Way:
        self._require_own_hop(op)
        fanouts = {key: tuple(hops) for key, hops in self._fanouts().items()}
        if self.edge_types is None:
            return self._way((Step(self.graph.graph_handler, fanouts[None], None, None),), None)
        known = node_types_of(self.edge_types)
        expect(op, input_type in known, f"the seeds' type, one of {known}", repr(input_type))
        filed = {filed_under(key, self.edge_dir): key for key in self.edge_types}
        expect(op, len(filed) == len(fanouts), "edge types whose reverses differ", self.edge_types)
        steps = (
            Step(self.graph[key].graph_handler, fanouts[key], expanded, found)
            for (found, _, expanded), key in filed.items()
        )
        return self._way(tuple(steps), input_type)

    def _layers(self, op: str) -> Way:
        self._require_own_hop(op)
        expect(op, self.edge_types is None, "a homogeneous graph", f"the types {self.edge_types}")
        return self._way(_plans.layered(self.graph.graph_handler, self._fanouts()[None]), 0)

    def _plan(self, way: Way, counts: dict[Any, int]) -> Plan:
        key = way, *counts.values()
        if key not in self._plans:
            self._plans[key] = Plan(way, counts)
        return self._plans[key]

    def _next_seed(self) -> int:
        if self.seed is None:
            return int(torch.randint(2**63 - 1, (), device="cpu"))
        return _core.batch_seed(self.seed, 0, next(self._calls))

    def _sample(self, way: Way, seeds: Ids) -> tuple[Plan, _core.TypedSample]:
        plan = self._plan(way, _plans.counts_for(way, seeds))
        return plan, plan.sample(seeds, self._next_seed())

    def _read(
        self, plan: Plan, sample: _core.TypedSample, seeds: Ids
    ) -> tuple[SamplerOutput | HeteroSamplerOutput, dict[Any, torch.Tensor]]:
        """Return upstream's form of a sample, and each type's [2, edges] that its ends view."""
        way, is_typed = plan.way, self.edge_types is not None
        node, node_hops, ends, ids, edge_hops = {}, {}, {}, {}, {}
        for key, nodes in zip(plan.node_types, sample.nodes, strict=True):
            if key == way.seed_type:
                node[key], node_hops[key] = plan.seeds_first(nodes, seeds), nodes.per_hop
            elif nodes.ids.shape[0]:
                node[key], node_hops[key] = _arrays.to_torch(nodes.ids), nodes.per_hop
        for key, step, edges in zip(self._graphs, way.steps, sample.edges, strict=True):
            if not is_typed or edges.ids.shape[0]:
                key = filed_under(key, self.edge_dir) if is_typed else None
                ends[key], edge_hops[key] = _arrays.to_torch(edges.ends), edges.per_hop
                ids[key] = plan.edge_ids(step, edges)
        fields: dict[str, Any] = {
            "node": node,
            "row": {key: both[0] for key, both in ends.items()},
            "col": {key: both[1] for key, both in ends.items()},
            "edge": ids,
            "batch": {way.seed_type: node[way.seed_type][: len(seeds)]},
        }
        counts: dict[str, Any] = {"num_sampled_nodes": node_hops, "num_sampled_edges": edge_hops}
        if not is_typed:
            plain = {name: by_type[None] for name, by_type in (fields | counts).items()}
            return SamplerOutput(**plain, device=plan.device), ends
        for name, by_type in counts.items():
            fields[name] = {k: torch.tensor(n, device=plan.device) for k, n in by_type.items()}
        fields.update(edge=ids if way.with_edge else None, edge_types=list(self._graphs))
        return HeteroSamplerOutput(**fields, input_type=way.seed_type, device=plan.device), ends
