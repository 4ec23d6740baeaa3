"""cugraph-pyg's loader of nodes, for a given sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hopstore.compat.cugraph_pyg import _adapters
from hopstore.compat.cugraph_pyg.sampler.sampler import BaseSampler, options_of


class NodeLoader(_adapters.Nodes):
    """Yields batches of this rank's `input_nodes`. Their size is the sampler's `batch_size`."""

    _op = "NodeLoader"

    def __init__(
        self,
        data: Any,
        node_sampler: BaseSampler,
        input_nodes: Any = None,
        input_time: Any = None,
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
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            custom_cls=custom_cls,
            input_id=input_id,
            shuffle=shuffle,
            drop_last=drop_last,
        )
        kwargs.update(options_of(self._op, node_sampler, data))
        super().__init__(data, input_nodes, input_time, kwargs)
