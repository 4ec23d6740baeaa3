"""cugraph-pyg's LinkNeighborLoader."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hopstore.compat.cugraph_pyg.loader._sampling import sampler_of
from hopstore.compat.cugraph_pyg.loader.link_loader import LinkLoader


class LinkNeighborLoader(LinkLoader):
    """Yields PyG's link batches of this rank's `edge_label_index`."""

    _op = "LinkNeighborLoader"

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        batch_size: int = 16,
        compression: str | None = None,
        local_seeds_per_call: int | None = None,
        temporal_comparison: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            data,
            sampler_of(self._op, locals()),
            edge_label_index,
            edge_label,
            edge_label_time,
            neg_sampling,
            neg_sampling_ratio,
            transform,
            transform_sampler_output,
            filter_per_worker,
            **kwargs,
        )
