"""The GraphLearn drop-in's cases, with those of torch and of the native API beside them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import timing
import torch
import workload
from timing import Trial

import hopstore as hs
from hopstore.compat import graphlearn_torch as glt

torch.set_num_threads(2)
hs.set_num_threads(2)


def _building(build: Callable[[torch.Tensor], tuple[Any, Any, Any]]) -> Trial:
    # The rows are the graph's destinations, so that the result has its `indptr`.
    edges = torch.from_numpy(workload.mapped("shuffled")[::-1].astype(np.int64, order="C"))

    def checked(arrays: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        indptr, indices, edge_ids = map(np.asarray, arrays)
        workload.require(all(array.dtype == torch.int64 for array in arrays), "int64")
        falls = np.flatnonzero(indices[1:] < indices[:-1]) + 1
        workload.require(np.isin(falls, indptr).all(), "each row to be sorted")
        is_listed = np.zeros(edges.shape[1], bool)
        is_listed[edge_ids] = True
        workload.require(len(edge_ids) == len(is_listed) and is_listed.all(), "each edge once")
        return arrays

    return timing.building(functools.partial(build, edges), checked)


def topology() -> Trial:
    return _building(lambda edge_index: glt.data.CSRTopo(edge_index).to_csr())


def torch_sort() -> Trial:
    """One sort, of keys from which the pointer and the columns are then read."""

    def build(edge_index: torch.Tensor) -> tuple[Any, Any, Any]:
        row, col = edge_index
        bits = int(col.max()).bit_length()
        keys, order = (row << bits).bitwise_or_(col).sort(stable=True)
        indptr = torch.searchsorted(keys, torch.arange(int(row.max()) + 2) << bits)
        return indptr, keys.bitwise_and_((1 << bits) - 1), order

    return _building(build)


def _stored(mapped: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return the rows, and if they are out of order where each id's is."""
    x = workload.mapped("x")
    if not mapped:
        return torch.from_numpy(x.copy()), None
    order = np.random.default_rng(0).permutation(len(x))
    return torch.from_numpy(x[order]), torch.from_numpy(np.argsort(order))


def feature(mapped: bool = False) -> Trial:
    rows = glt.data.Feature(*_stored(mapped), with_gpu=False)
    return timing.gathering(lambda ids: rows[torch.from_numpy(ids)])


def table(mapped: bool = False) -> Trial:
    x, id2index = _stored(mapped)
    rows = hs.Table.from_array(x)
    if id2index is None:
        return timing.gathering(lambda ids: rows[torch.from_numpy(ids)])
    places = hs.Table.from_array(id2index)
    return timing.gathering(lambda ids: rows[places[torch.from_numpy(ids)]])
