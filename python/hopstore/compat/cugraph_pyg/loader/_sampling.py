"""Makes the sampler that a neighbour loader's arguments describe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hopstore.compat._warning import warn
from hopstore.compat.cugraph_pyg._sampled import graph_store_of
from hopstore.compat.cugraph_pyg.sampler.distributed_sampler import (
    BaseDistributedSampler,
    check_options,
)
from hopstore.compat.cugraph_pyg.sampler.sampler import BaseSampler

_PASSED_ON = (
    "num_neighbors",
    "replace",
    "subgraph_type",
    "disjoint",
    "temporal_strategy",
    "time_attr",
    "weight_attr",
    "directed",
)


def sampler_of(op: str, arguments: Mapping[str, Any]) -> BaseSampler:
    data = arguments["data"]
    store = graph_store_of(op, data)
    if (given := arguments["neighbor_sampler"]) is not None:
        raise ValueError(
            f"[{op}] Expected no neighbor_sampler, got {type(given)}. hopstore.pyg's loaders take "
            "one."
        )
    if arguments["is_sorted"]:
        warn(f"[{op}] is_sorted is ignored.")
    sampler = BaseDistributedSampler(store, **{name: arguments[name] for name in _PASSED_ON})
    check_options(op, sampler, arguments["compression"], arguments["temporal_comparison"])
    return BaseSampler(sampler, data, arguments["batch_size"])
