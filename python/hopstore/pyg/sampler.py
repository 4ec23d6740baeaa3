"""PyG's NeighborSampler, over the core."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NodeSamplerInput, NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.graph import Graph, takes_latest
from hopstore.pyg import fanouts, inputs
from hopstore.pyg.edge_values import EdgeValues
from hopstore.pyg.links import LinkTask, as_negative_sampling
from hopstore.pyg.memo import Memo
from hopstore.pyg.plan import Output, Plan, Recipe
from hopstore.pyg.reading import is_store_pair, read_source
from hopstore.pyg.reading_stores import lends_tables
from hopstore.pyg.seeding import Seeding
from hopstore.pyg.snapshots import snapshot
from hopstore.pyg.source import EdgeKey, NodeKey, Source, named


class NeighborSampler(BaseSampler):  # type: ignore[misc]
    """Samples for PyG's own `NodeLoader` and `LinkLoader`, and for ours, with PyG's arguments.

    `data` is what our loaders take. Each call samples it as it is then, but for stores that are not
    ours, which are read when the sampler is made and at each epoch of our loaders. Without `seed`,
    each call draws one from torch's generator. `device` is where samples go, and `exclude_targets`
    and `strict_negatives` are those of `LinkNeighborLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        seed: int | None = None,
        device: Any = None,
        exclude_targets: bool = False,
        strict_negatives: bool = False,
        _op: str = "NeighborSampler",
    ) -> None:
        self.op = op = _op
        _checks.refuse_unsupported(op, sample_direction=(sample_direction, "forward"))
        self.data = data
        self.num_neighbors = num_neighbors
        self.subgraph_type = subgraph_type if directed else SubgraphType.induced
        self.replace = bool(replace)
        self.disjoint = bool(disjoint)
        self.temporal_strategy = temporal_strategy
        self.time_attr, self.weight_attr = time_attr, weight_attr
        self.is_sorted = bool(is_sorted)
        self.exclude_targets, self.strict_negatives = bool(exclude_targets), bool(strict_negatives)
        self.gpu = -1 if device is None else _gpu.torch_gpu(op, device)
        self.seeding = Seeding(op, seed, None)
        self._memo = Memo()
        self._reads = 0
        self._check_options()
        if temporal_strategy == "last" and time_attr is None:
            warnings.warn(
                f"[{op}] temporal_strategy='last' has no effect without time_attr.", stacklevel=2
            )
        source = self.read()
        fanouts.by_type(op, self.num_neighbors, list(source.edges))
        self._graphs(source)

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, values: Any) -> None:
        self._num_neighbors = fanouts.as_num_neighbors(self.op, values)

    @property
    def subgraph_type(self) -> SubgraphType:
        return self._subgraph_type

    @subgraph_type.setter
    def subgraph_type(self, value: Any) -> None:
        names = [kind.value for kind in SubgraphType]
        if not isinstance(value, SubgraphType) and str(value) not in names:
            raise ValueError(
                f"[{self.op}] Expected subgraph_type to be one of {names}, got {value!r}."
            )
        self._subgraph_type = SubgraphType(value)

    @property
    def is_temporal(self) -> bool:
        return self.time_attr is not None

    @property
    def is_hetero(self) -> bool:
        return self.current().is_typed

    @property
    def disjoint(self) -> bool:
        return self._disjoint or self.is_temporal

    @disjoint.setter
    def disjoint(self, value: bool) -> None:
        self._disjoint = bool(value)

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Output:
        return self.sample_nodes(index, self.seeding.next_call())

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: Any = None) -> Output:
        negatives = as_negative_sampling(self.op, neg_sampling, None)
        edge_type = inputs.edge_type_of(self.op, self.current(), index.input_type, has_pairs=True)
        task = LinkTask(edge_type, negatives, self.exclude_targets, self.strict_negatives)
        return self.sample_links(index, task, self.seeding.next_call())

    def sample_nodes(self, nodes: NodeSamplerInput, seed: int) -> Output:
        """Return `sample_from_nodes` with the random numbers that `seed` fixes."""
        plan = self.plan(self.current(), nodes.input_type, has_times=nodes.time is not None)
        sample = self._sample(plan, nodes.node, None, self.seed_times(plan, nodes), seed)
        return plan.output(sample, (nodes.input_id, nodes.time))[0]

    def sample_links(self, links: EdgeSamplerInput, task: LinkTask, seed: int) -> Output:
        """Return the same for `sample_from_edges`."""
        plan = self.plan(self.current(), task, has_times=links.time is not None)
        sample = self._sample(plan, links.row, links.col, links.time, seed)
        return plan.output(sample, task.metadata(links, sample))[0]

    def seed_times(self, plan: Plan, nodes: NodeSamplerInput) -> torch.Tensor | None:
        """Return the times that are given, or else the seeds' own, if sampling is by time."""
        if nodes.time is not None or plan.seed_times is None:
            given: torch.Tensor | None = nodes.time
            return given
        return plan.seed_times[
            inputs.checked_ids(self.op, "seeds", nodes.node, len(plan.seed_times))
        ]

    def read(self, custom_cls: Any = None) -> Source:
        """Return the data as it is now, for a new epoch."""
        self._reads += 1
        self._memo.drop("data")  # It may hold tensors that the data no longer does.
        return read_source(self.op, self.data, self._memo, self.gpu, custom_cls)

    def current(self) -> Source:
        """Return the same within an epoch: stores that are not ours are not asked again."""
        read = functools.partial(read_source, self.op, self.data, self._memo, self.gpu)
        if (seen := snapshot(self.data)) is not None:
            return self._memo.get("data", seen[0], (seen[1], self.gpu), read)
        if not is_store_pair(self.data) or all(map(lends_tables, self.data)):
            return read()
        return self._memo.get("stores", self.data, (self._reads, self.gpu), read)

    def plan(self, source: Source, seeds: NodeKey | LinkTask, *, has_times: bool) -> Plan:
        """Return how `source` is sampled from nodes of a type, or from links."""
        op = self.op
        self._check_options()
        graphs, node_times = self._graphs(source)
        if isinstance(seeds, LinkTask):
            task, seed_type, own_times = seeds, None, None
            self._check_times("edge_label_time", "links", is_given=has_times, have_own=False)
        else:
            task, seed_type = None, inputs.node_type_of(op, source, seeds)
            own_times, whose = node_times.get(seed_type), named("nodes", seed_type)
            self._check_times(
                "input_time", whose, is_given=has_times, have_own=own_times is not None
            )
        recipe = self._recipe(source, seed_type)

        def make() -> tuple[_core.Sampler, frozenset[EdgeKey]]:
            links = task.for_core(op, source, node_times) if task else None
            return recipe.sampler(op, graphs, links, source.gpu)

        core, without_ids = self._memo.get(
            ("links", task.edge_type) if task else ("nodes", seed_type),
            [*graphs.values(), *((*node_times.values(), *task.arrays) if task else ())],
            (recipe, task and task.options),
            make,
        )
        counts_hops = self.subgraph_type == SubgraphType.directional
        return Plan(source, core, counts_hops, without_ids, own_times)

    def _recipe(self, source: Source, seed_type: NodeKey) -> Recipe:
        return Recipe(
            node_types=list(source.nodes),
            counts=[nodes.count for nodes in source.nodes.values()],
            edge_types=list(source.edges),
            fanouts=fanouts.by_type(self.op, self.num_neighbors, list(source.edges)),
            num_hops=self.num_neighbors.num_hops,
            seed_type=seed_type,
            subgraph_type=self.subgraph_type,
            replace=bool(self.replace),
            weighted=self.weight_attr is not None,
            disjoint=self.disjoint,
            last=self.is_temporal and self.temporal_strategy == "last",
        )

    def _check_times(self, name: str, whose: str, *, is_given: bool, have_own: bool) -> None:
        if is_given and not self.is_temporal:
            raise ValueError(f"[{self.op}] Expected time_attr to be set, since {name} is.")
        if self.is_temporal and not is_given and not have_own:
            raise ValueError(
                f"[{self.op}] Expected {name} to be set, since time_attr {self.time_attr!r} gives "
                f"the {whose} no time."
            )

    def _check_options(self) -> None:
        op = self.op
        takes_latest(op, "temporal_strategy", self.temporal_strategy)
        for name, value in (("time_attr", self.time_attr), ("weight_attr", self.weight_attr)):
            if not isinstance(value, str | None):
                raise TypeError(
                    f"[{op}] Expected {name} to be an attribute's name, got a "
                    f"{type(value).__name__}."
                )
        if self.is_temporal and self.weight_attr is not None:
            raise ValueError(f"[{op}] Expected time_attr or weight_attr, got both.")
        if self.subgraph_type == SubgraphType.induced and self.disjoint:
            cause = "time_attr" if self.is_temporal else "disjoint=True"
            raise ValueError(f"[{op}] Expected an 'induced' subgraph or {cause}, got both.")

    def _graphs(self, source: Source) -> tuple[dict[EdgeKey, Graph], dict[NodeKey, Any]]:
        """Return the graphs with their weights or times, and the nodes' times if time is theirs."""
        graphs: dict[EdgeKey, Graph] = {}
        values = EdgeValues(self.op, source, self._memo, self._reads)
        node_times: dict[NodeKey, Any] = {}
        if self.weight_attr is not None:
            graphs |= values.weighted(self.weight_attr)
        if self.time_attr is not None:
            timed, node_times = values.timed(self.time_attr)
            graphs |= timed
        graphs = {key: graphs.get(key) or edges.graph for key, edges in source.edges.items()}
        for key, graph in graphs.items():
            # A dataset has sorted its edges itself, by their times too.
            if self.is_sorted and graph.edge_ids is not None and source.edges[key].stored is None:
                order = "destination" if graph.times is None else "destination and then by time"
                raise ValueError(
                    f"[{self.op}] Expected {named('the edges', key)} to be sorted by {order}, as "
                    "is_sorted=True says, but they are not. Sort them, or leave is_sorted out."
                )
        return graphs, node_times

    @_gpu.retry_when_full
    def _sample(
        self, plan: Plan, nodes: torch.Tensor, destinations: Any, times: Any, seed: int
    ) -> _core.TypedSample:
        op, nodes = self.op, nodes.to(plan.source.device)
        seeds = _core.Seeds(
            _arrays.to_core(op, "seeds", nodes),
            None if destinations is None else _arrays.to_core(op, "seeds", destinations),
            None if times is None else _arrays.to_core(op, "seed_time", times),
        )
        return plan.core.sample(seeds, seed, _gpu.stream_for(plan.source.gpu, nodes))
