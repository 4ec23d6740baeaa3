"""cugraph-pyg's loader of links, for a given sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hopstore.compat.cugraph_pyg import _adapters
from hopstore.compat.cugraph_pyg.sampler.sampler import BaseSampler, options_of


class LinkLoader(_adapters.Links):
    """Yields batches of this rank's links. Their size is the sampler's `batch_size`."""

    _op = "LinkLoader"

    def __init__(
        self,
        data: Any,
        link_sampler: BaseSampler,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        filter_per_worker: bool | None = None,
        custom_cls: Any = None,
        input_id: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs.update(
            edge_label=edge_label,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            custom_cls=custom_cls,
            input_id=input_id,
            shuffle=shuffle,
            drop_last=drop_last,
        )
        kwargs.update(options_of(self._op, link_sampler, data))
        super().__init__(data, edge_label_index, edge_label_time, kwargs)
