"""A graph in CSR form, with attributes."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from hopstore import _checks
from hopstore.compat._reading import Reading
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import OutOfRangeError, expect
from hopstore.compat.pylibwholegraph.torch import _arguments, graph_ops, wholegraph_ops
from hopstore.compat.pylibwholegraph.torch.tensor import WholeMemoryTensor


class GraphStructure:
    """Holds WholeMemoryTensors, and owns none. Sampling is collective if they are across hosts."""

    def __init__(self) -> None:
        self.node_count = 0
        self.edge_count = 0
        self.csr_row_ptr: WholeMemoryTensor | None = None
        self.csr_col_ind: WholeMemoryTensor | None = None
        self.node_attributes: dict[str, WholeMemoryTensor] = {}
        self.edge_attributes: dict[str, WholeMemoryTensor] = {}

    def set_csr_graph(self, csr_row_ptr: WholeMemoryTensor, csr_col_ind: WholeMemoryTensor) -> None:
        op, rows, columns = "set_csr_graph", csr_row_ptr, csr_col_ind
        expect(
            op,
            rows.dim() == 1 and rows.dtype == torch.int64 and rows.shape[0] > 1,
            "a 1-D int64 row pointer of at least two items",
            f"{rows.dtype} {rows.shape}",
        )
        expect(
            op,
            columns.dim() == 1 and columns.dtype in (torch.int32, torch.int64),
            "1-D int32 or int64 columns",
            f"{columns.dtype} {columns.shape}",
        )
        self.node_count, self.edge_count = rows.shape[0] - 1, columns.shape[0]
        self.csr_row_ptr, self.csr_col_ind = rows, columns

    def set_node_attribute(self, attr_name: str, attr_tensor: WholeMemoryTensor) -> None:
        _add("set_node_attribute", self.node_attributes, self.node_count, attr_name, attr_tensor)

    def set_edge_attribute(self, attr_name: str, attr_tensor: WholeMemoryTensor) -> None:
        _add("set_edge_attribute", self.edge_attributes, self.edge_count, attr_name, attr_tensor)

    def unweighted_sample_without_replacement_one_hop(
        self,
        center_nodes_tensor: Any,
        max_sample_count: int,
        *,
        random_seed: int | None = None,
        need_center_local_output: bool = False,
        need_edge_output: bool = False,
    ) -> tuple[torch.Tensor, ...]:
        return wholegraph_ops.unweighted_sample_without_replacement(
            *self._csr(),
            center_nodes_tensor,
            max_sample_count,
            random_seed,
            need_center_local_output,
            need_edge_output,
        )

    def weighted_sample_without_replacement_one_hop(
        self,
        weight_name: str,
        center_nodes_tensor: Any,
        max_sample_count: int,
        *,
        random_seed: int | None = None,
        need_center_local_output: bool = False,
        need_edge_output: bool = False,
    ) -> tuple[torch.Tensor, ...]:
        names = list(self.edge_attributes)
        expect("sample", weight_name in names, f"an edge attribute of {names}", repr(weight_name))
        return wholegraph_ops.weighted_sample_without_replacement(
            *self._csr(),
            self.edge_attributes[weight_name],
            center_nodes_tensor,
            max_sample_count,
            random_seed,
            need_center_local_output,
            need_edge_output,
        )

    def multilayer_sample_without_replacement(
        self,
        node_ids: Any,
        max_neighbors: Sequence[int],
        weight_name: str | None = None,
        *,
        random_seed: int | None = None,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor], list[torch.Tensor], list[torch.Tensor]]:
        """Return each layer's nodes, edge index, row pointer and columns, the seeds' layer last.

        Each hop samples all nodes found so far. Its seed is the next 64 bits of Python's `random`,
        or of a `random.Random(random_seed)`.
        """
        op = "multilayer_sample_without_replacement"
        with Reading(op, *(tensor.table for tensor in self._csr())).checking():
            seeds = (
                random
                if random_seed is None
                else random.Random(_checks.seed(op, "random_seed", random_seed))
            )
            given = _arguments.indices(op, node_ids)
            nodes = [given.to(self._csr()[1].dtype)]
            if nodes[0].itemsize < given.itemsize and (lost := given[nodes[0] != given]).numel():
                raise OutOfRangeError(
                    f"[{op}] Expected nodes in [0, {self.node_count}), got {lost[0].item()}."
                )
            counts = _checks.integers(op, "max_neighbors", max_neighbors)
        edges, row_ptrs, columns = [], [], []
        for count in counts:
            options: Any = {"random_seed": seeds.getrandbits(64), "need_center_local_output": True}
            offsets, found, centers = (
                self.unweighted_sample_without_replacement_one_hop(nodes[-1], count, **options)
                if weight_name is None
                else self.weighted_sample_without_replacement_one_hop(
                    weight_name, nodes[-1], count, **options
                )
            )
            unique, mapping = graph_ops.append_unique(nodes[-1], found, True)
            nodes.append(unique)
            edges.append(torch.stack([mapping, centers]))
            row_ptrs.append(offsets)
            columns.append(mapping)
        return nodes[::-1], edges[::-1], row_ptrs[::-1], columns[::-1]

    def _csr(self) -> tuple[WholeMemoryTensor, WholeMemoryTensor]:
        if self.csr_row_ptr is None or self.csr_col_ind is None:
            raise ValueError("[sample] Expected set_csr_graph to be called first.")
        return self.csr_row_ptr, self.csr_col_ind


def _add(
    op: str, held: dict[str, WholeMemoryTensor], rows: int, name: str, tensor: WholeMemoryTensor
) -> None:
    expect(op, name not in held, "a new name", repr(name))
    expect(op, tensor.shape[0] == rows, f"{rows} rows", tensor.shape[0])
    held[name] = tensor
