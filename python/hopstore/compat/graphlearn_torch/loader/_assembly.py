"""Makes PyG's `Data` and `HeteroData` of samples."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from hopstore import _checks
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch.loader._columns import OP, Column
from hopstore.compat.graphlearn_torch.sampler.base import HeteroSamplerOutput, SamplerOutput


class Assembly:
    def __init__(self, columns: list[Column]) -> None:
        _checks.require_module(OP, "torch_geometric", extra="pyg")
        self._pyg = import_module("torch_geometric.data")
        self.columns = columns

    def __call__(
        self,
        out: SamplerOutput | HeteroSamplerOutput,
        ends: dict[Any, torch.Tensor] | None = None,
        gathered: Mapping[Column, torch.Tensor] | None = None,
    ) -> Any:
        """`ends` are `row` and `col` in one tensor, and `gathered` the columns that are at hand."""
        if isinstance(out, HeteroSamplerOutput):
            data = self._typed(out, out.get_edge_index() if ends is None else out._with_empty(ends))
            stores = {key: data[key] for key in (*out.node, *out.row)}
            nodes: Mapping[Any, Any] = out.node
            edges: Mapping[Any, Any] = out.edge or {}
        else:
            data = self._plain(out, torch.stack([out.row, out.col]) if ends is None else ends[None])
            stores, nodes, edges = {None: data}, {None: out.node}, {None: out.edge}  # type: ignore[dict-item]
        for column in self.columns:
            ids = (nodes if column.edge_type is None else edges).get(column.key)
            if ids is not None:
                rows = (gathered or {}).get(column)
                stores[column.key][column.name] = column[ids] if rows is None else rows
        for key, ids in nodes.items():
            store = stores[key]
            if "x" not in store:
                store.num_nodes = len(ids)  # Or PyG would take the length of `batch`.
            store.node = ids
            # After `x`, since PyG counts the nodes by whichever of the two it finds first.
            batch = out.batch.get(key) if isinstance(out.batch, Mapping) else out.batch
            if batch is not None:
                store.batch, store.batch_size = batch, len(batch)
        if isinstance(out.metadata, Mapping):
            for name, value in out.metadata.items():
                data[name] = value
        elif out.metadata is not None:
            data["metadata"] = out.metadata
        return data

    def _plain(self, out: SamplerOutput, edge_index: torch.Tensor) -> Any:
        data = self._pyg.Data(edge_index=edge_index)
        data.edge = out.edge
        data.num_sampled_nodes, data.num_sampled_edges = (
            out.num_sampled_nodes,
            out.num_sampled_edges,
        )
        return data

    def _typed(self, out: HeteroSamplerOutput, ends: Mapping[Any, torch.Tensor]) -> Any:
        data = self._pyg.HeteroData()
        for key, edge_index in ends.items():
            data[key].edge_index = edge_index
            data[key].edge = (out.edge or {}).get(key)
        if out.num_sampled_nodes and out.num_sampled_edges is not None:
            none = torch.zeros_like(torch.as_tensor(next(iter(out.num_sampled_nodes.values())))[1:])
            data.num_sampled_nodes = out.num_sampled_nodes
            data.num_sampled_edges = {key: none.clone() for key in ends} | out.num_sampled_edges
        return data
