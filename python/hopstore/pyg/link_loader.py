"""PyG's LinkNeighborLoader, sampled and gathered by the core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch_geometric.sampler.base import SubgraphType

from hopstore import _core
from hopstore.comm import Communicator
from hopstore.pyg import inputs, ranks
from hopstore.pyg.links import LinkTask, as_negative_sampling, label_batch, labels_beside
from hopstore.pyg.loading import Loading
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.source import Source


class LinkNeighborLoader(Loading, torch_geometric.loader.LinkNeighborLoader):  # type: ignore[misc]
    """Yields PyG's link batches. Its data, threads, `seed`, `comm` and `device` are those of
    `NeighborLoader`.

    With `exclude_targets`, a batch is sampled as if the graph had no edge between the ends of any
    of its links, in either direction. With `strict_negatives`, no negative is an edge of the links'
    type or one of the loader's links, and a batch for which none can be drawn raises ValueError.
    """

    _op = "LinkNeighborLoader"
    _seeds_name = "edge_label_index"

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: torch.Tensor | None = None,
        edge_label_time: torch.Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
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
        *,
        exclude_targets: bool = False,
        strict_negatives: bool = False,
        seed: int | None = None,
        comm: Communicator | None = None,
        device: Any = None,
        fuse: str | None = None,
        **kwargs: Any,
    ) -> None:
        op = self._op
        with ranks.together(op, comm):
            if (edge_label_time is None) != (time_attr is None) and neighbor_sampler is None:
                given = "time_attr" if edge_label_time is None else "edge_label_time"
                raise ValueError(
                    f"[{op}] Expected both edge_label_time and time_attr, or neither, got only "
                    f"{given}."
                )
            self.neg_sampling = as_negative_sampling(op, neg_sampling, neg_sampling_ratio)
            self.exclude_targets = bool(exclude_targets)
            self.strict_negatives = bool(strict_negatives)
            source = self._open(locals())
            self.input_data = inputs.link_input(
                op,
                source,
                edge_label_index,
                edge_label,
                edge_label_time,
                kwargs.pop("input_id", None),
            )
            self.input_data.label = labels_beside(op, self.neg_sampling, self.input_data.label)
            self._refuse_what_the_sampler_lacks()
            self._start(source, comm, kwargs)
            self._require_negatives(
                is_sampled=any(kwargs.get(k) is not None for k in ("sampler", "batch_sampler"))
            )

    @property
    def link_sampler(self) -> Any:
        return self._sampler

    @link_sampler.setter
    def link_sampler(self, sampler: Any) -> None:
        self._sampler, self._owns_sampler = sampler, False

    def _refuse_what_the_sampler_lacks(self) -> None:
        for name in () if self._is_native else ("exclude_targets", "strict_negatives"):
            if getattr(self, name) and not getattr(self._sampler, name, False):
                raise ValueError(
                    f"[{self._op}] Expected no {name}=True, as the neighbor_sampler, a "
                    f"{type(self._sampler).__name__}, makes the samples and does not have it set."
                )

    def _require_negatives(self, *, is_sampled: bool) -> None:
        """Sample the earliest link, which has the fewest negatives, rather than fail mid-epoch."""
        task, times = self._task(), self.input_data.time
        is_limited = task.neg_sampling is not None and (task.strict_negatives or times is not None)
        if not (is_limited and self._is_native):
            return
        # A sampler may never ask for the link that has none.
        if is_sampled or len(self.input_data.row) == 0:
            if self._plan(self._current()).core.spans_hosts:
                self._sample(np.empty(0, np.int64), 0)  # The other ranks need its answers.
            return
        link = 0 if times is None else int(times.argmin())
        try:
            self._sample(np.array([link]), 0)
        except ValueError as error:
            raise ValueError(
                f"[{self._op}] Expected negatives for each link, got none for link {link}: {error}"
            ) from None

    def _task(self) -> LinkTask:
        links = self.input_data
        return LinkTask(
            links.input_type,
            self.neg_sampling,
            self.exclude_targets or getattr(self._sampler, "exclude_targets", False),
            self.strict_negatives or getattr(self._sampler, "strict_negatives", False),
            (links.row, links.col),
        )

    def _plan(self, source: Source) -> Plan:
        plan: Plan = self._sampler.plan(
            source, self._task(), has_times=self.input_data.time is not None
        )
        return plan

    def _seed_ids(self) -> list[torch.Tensor]:
        return [self.input_data.row, self.input_data.col]

    def _seed_times(self, plan: Plan) -> torch.Tensor | None:
        times: torch.Tensor | None = self.input_data.time
        return times

    def _seed_options(self) -> dict[str, Any]:
        names = ("edge_type", "neg_sampling", "exclude_targets", "strict_negatives")
        return dict(zip(names, self._task().options, strict=True))

    def _metadata(self, seeds: Any, sample: _core.TypedSample) -> tuple[Any, ...]:
        return self._task().metadata(seeds, sample)

    def _sample_natively(self, seeds: Any, seed: int) -> Output:
        return self._sampler.sample_links(seeds, self._task(), seed)

    def _ask_sampler(self, seeds: Any) -> Output:
        self._refuse_what_the_sampler_lacks()
        return self._sampler.sample_from_edges(seeds, neg_sampling=self.neg_sampling)

    def _label(self, batch: Any, metadata: tuple[Any, ...]) -> None:
        label_batch(batch, self._task(), metadata)
