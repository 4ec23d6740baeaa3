"""Topologies, and the graphs that samplers read."""

from __future__ import annotations

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices, _ipc
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._handler import GraphHandler
from hopstore.compat.graphlearn_torch.data._topology import CSRTopo, Stored, Topology, as_kind

__all__ = ["CSRTopo", "Graph", "Topology", "rebuild_graph", "reduce_graph"]

_OP = "Graph"


def checked_mode(op: str, name: str, mode: Any) -> str:
    is_known = isinstance(mode, str) and mode.upper() in ("CPU", "ZERO_COPY", "CUDA")
    expect(op, is_known, f"{name} to be 'CPU', 'ZERO_COPY' or 'CUDA'", repr(mode))
    return str(mode.upper())


class Graph(_ipc.Shareable):
    """A topology in shared memory, which samplers read in place.

    The mode "CPU" samples on the host, "ZERO_COPY" pins that memory for a GPU to read, and "CUDA"
    copies it to the GPU `device`.
    """

    _REBUILT = ("mode", "device", "_stored", "_handler", "topo", "csr_topo")

    def __init__(
        self,
        csr_topo: Stored | None = None,
        mode: str = "ZERO_COPY",
        device: Any = None,
        *,
        topo: Stored | None = None,
    ) -> None:
        expect(_OP, csr_topo is None or topo is None, "csr_topo or topo", "both")
        stored: Any = topo if csr_topo is None else csr_topo
        expect(_OP, isinstance(stored, Stored), "a CSRTopo or a Topology", type(stored).__name__)
        self.mode = checked_mode(_OP, "mode", mode)
        if self.mode != "CPU":
            _devices.rank_of(_OP, device)
        self.device = device
        self._stored: Stored = stored
        self._handler: GraphHandler | None = None
        stored.share_memory_()

    @functools.cached_property
    def topo(self) -> Topology:
        return as_kind(Topology, self._stored, self._stored.layout)

    @functools.cached_property
    def csr_topo(self) -> CSRTopo:
        return as_kind(CSRTopo, self._stored, "CSR")

    def lazy_init(self) -> None:
        """Put the arrays where the mode says, on the current GPU if `device` is None."""
        if self._handler is not None:
            return
        gpu = -1 if self.mode == "CPU" else _devices.gpu_of(_OP, self.device)
        if self.mode == "CUDA":
            _devices.warn_without_gpu()
        self._handler = GraphHandler(self._stored._tables(), self.mode, gpu)
        if self.device is None and gpu >= 0:
            self.device = gpu

    @property
    def graph_handler(self) -> GraphHandler:
        self.lazy_init()
        assert self._handler is not None
        return self._handler

    @property
    def row_count(self) -> int:
        return self.graph_handler.get_row_count()

    @property
    def col_count(self) -> int:
        """How many distinct values `indices` has."""
        return self.graph_handler.get_col_count()

    @property
    def edge_count(self) -> int:
        return self.graph_handler.get_edge_count()

    def export_topology(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return self._stored.indptr, self._stored.indices, self._stored.edge_ids

    def share_ipc(self) -> tuple[Stored, str]:
        return self._stored, self.mode

    @classmethod
    def from_ipc_handle(cls, ipc_handle: tuple[Stored, str]) -> Graph:
        graph = cls.__new__(cls)
        Graph.__init__(graph, *ipc_handle)
        return graph

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handler": None}


def rebuild_graph(ipc_handle: tuple[Stored, str]) -> Graph:
    return Graph.from_ipc_handle(ipc_handle)


def reduce_graph(graph: Graph) -> tuple[Any, ...]:
    return _ipc.reduction(graph, Graph, rebuild_graph)


ForkingPickler.register(Graph, reduce_graph)
