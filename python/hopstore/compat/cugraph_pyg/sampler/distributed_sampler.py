"""cugraph-pyg's samplers of a graph. Here they hold options, and the native loaders sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hopstore import _checks
from hopstore.compat._warning import warn
from hopstore.compat.cugraph_pyg.data.graph_store import GraphStore
from hopstore.pyg.fanouts import as_num_neighbors

_DEFAULT_COMPARISON = "monotonically_decreasing"
_COMPARISONS = (
    _DEFAULT_COMPARISON,
    "strictly_decreasing",
    "monotonically_increasing",
    "strictly_increasing",
    "last",
)


class BaseDistributedSampler:
    """`graph` is a GraphStore, and `options` are arguments of the native loaders."""

    def __init__(
        self,
        graph: GraphStore,
        local_seeds_per_call: int | None = None,
        retain_original_seeds: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(graph, GraphStore):
            raise TypeError(
                f"[{type(self).__name__}] Expected a cugraph_pyg GraphStore, got {type(graph)}."
            )
        self._graph, self.options = graph, options

    @property
    def is_multi_gpu(self) -> bool:
        return self._graph.is_multi_gpu

    def sample_batches(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"[{type(self).__name__}] cuGraph's raw samples are not offered. Pass this sampler to "
            "a BaseSampler."
        )

    sample_from_nodes = sample_from_edges = sample_batches


class DistributedNeighborSampler(BaseDistributedSampler):
    """`biased` and `temporal` use the features that the store's `finalize` was given."""

    def __init__(
        self,
        graph: GraphStore,
        *,
        local_seeds_per_call: int | None = None,
        retain_original_seeds: bool = False,
        fanout: Any = (-1,),
        prior_sources_behavior: str = "exclude",
        deduplicate_sources: bool = True,
        compression: str = "COO",
        compress_per_hop: bool = False,
        with_replacement: bool = False,
        disjoint: bool = False,
        biased: bool = False,
        heterogeneous: bool = False,
        temporal: bool = False,
        temporal_comparison: str | None = None,
        vertex_type_offsets: Any = None,
        num_edge_types: int = 1,
    ) -> None:
        op = "DistributedNeighborSampler"
        super().__init__(graph, num_neighbors=fanout, replace=with_replacement, disjoint=disjoint)
        _checks.refuse_unsupported(
            op,
            prior_sources_behavior=(prior_sources_behavior, "exclude"),
            deduplicate_sources=(deduplicate_sources, True),
        )
        if len(graph.latest()) > 1 and not isinstance(fanout, Mapping):
            raise NotImplementedError(
                f"[{op}] Expected fanout to be a dict, as there are several edge types, got "
                f"{fanout!r}."
            )
        for argument, is_wanted in (("weight_attr", biased), ("time_attr", temporal)):
            if is_wanted and argument not in graph._names:
                raise ValueError(f"[{op}] Expected a store after finalize({argument}=...).")
            self.options[argument] = graph._names[argument] if is_wanted else None
        check_options(op, self, compression, temporal_comparison)


def check_options(
    op: str, sampler: BaseDistributedSampler, compression: Any, comparison: Any
) -> None:
    """Check the two options that the native loaders do not have."""
    allowed = ["COO", "CSR"] if sampler._graph.yields_data else ["COO"]
    if compression is not None and compression not in allowed:
        raise ValueError(
            f"[{op}] Expected compression to be one of {allowed} on this graph, got "
            f"{compression!r}."
        )
    if comparison is not None and comparison not in _COMPARISONS:
        raise ValueError(
            f"[{op}] Expected temporal_comparison to be one of {list(_COMPARISONS)}, got "
            f"{comparison!r}."
        )
    if sampler.options["time_attr"] is None:
        return
    rule = "at every hop, an edge is no later than the seed, as in PyG"
    if comparison is None:
        warn(
            f"[{op}] Sampling by time follows one rule: {rule}. cugraph-pyg's default, "
            f"{_DEFAULT_COMPARISON!r}, compares an edge with the one before it on the path."
        )
    elif comparison != _DEFAULT_COMPARISON or _hops(op, sampler) > 1:
        raise NotImplementedError(
            f"[{op}] Expected no temporal_comparison, or {_DEFAULT_COMPARISON!r} with one hop, got "
            f"{comparison!r}. The only rule is that {rule}."
        )


def _hops(op: str, sampler: BaseDistributedSampler) -> int:
    return int(as_num_neighbors(op, sampler.options["num_neighbors"]).num_hops)
