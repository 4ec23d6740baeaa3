"""PyG on pyg-lib, and torch's own gather."""

from functools import cache
from typing import Any

import learning
import numpy as np
import timing
import torch
import torch_geometric
import workload
from numpy.typing import NDArray
from timing import Trial
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NodeSamplerInput


@cache
def _tensor(name: str) -> torch.Tensor:
    """Return an array in memory that torch allocated, as a user's tensors are."""
    return torch.tensor(workload.mapped(name))


@cache
def make_data() -> Data:
    """Return the graph with sorted int32 edges, on which pyg-lib is fastest."""
    ends = torch.tensor(workload.mapped("indices")), torch.from_numpy(workload.destinations())
    return Data(x=_tensor("x"), y=_tensor("y"), edge_index=torch.stack(ends))


def check_batch(batch: Data) -> None:
    src, dst = batch.n_id[batch.edge_index]
    workload.check_edges(src, dst, batch.n_id[: batch.batch_size])
    workload.check_rows("x", batch.n_id, batch.x)
    workload.check_rows("y", batch.n_id, batch.y)


def check_link_batch(batch: Data) -> None:
    src, dst = batch.n_id[batch.edge_index]
    pairs, links = batch.n_id[batch.edge_label_index], len(batch.input_id)
    workload.check_edges(src, dst, pairs.unique())
    workload.require(
        np.array_equal(pairs[:, :links], workload.links()[:, batch.input_id]), "the links"
    )
    workload.require(batch.edge_label.tolist() == [1] * links + [0] * links, "as many negatives")
    workload.check_rows("x", batch.n_id, batch.x)
    workload.check_rows("y", batch.n_id, batch.y)


def sample(way: str = "uniform") -> Trial:
    assert torch_geometric.typing.WITH_PYG_LIB
    indptr, indices = _tensor("indptr").int(), _tensor("indices")
    options: dict[str, Any] = {"csc": True, "disjoint": way in ("disjoint", "time")}
    usable = None
    if way == "weighted":
        options["edge_weight"] = torch.from_numpy(workload.weights())
    if way == "time":
        options["edge_time"] = times = _tensor("times")
        options["seed_time"] = torch.full([workload.BATCH_SIZE], workload.SEED_TIME)
        usable = lambda edges: times[edges].numpy() <= workload.SEED_TIME  # noqa: E731
    torch.set_num_threads(1)

    def run(seeds: NDArray[np.int64]) -> Any:
        nodes = torch.from_numpy(seeds).int()
        return torch.ops.pyg.neighbor_sample(indptr, indices, nodes, workload.FANOUTS, **options)

    def ends(out: Any) -> tuple[Any, Any]:
        nodes = out[2][:, 1] if options["disjoint"] else out[2]
        return nodes[out[0]], nodes[out[1]]

    return timing.sampling(run, ends, usable=usable)


def sample_typed(sampler_class: Any = torch_geometric.sampler.NeighborSampler) -> Trial:
    data = HeteroData()
    for parity, name in enumerate(workload.TYPES):
        data[name].num_nodes = (workload.num_nodes() + 1 - parity) // 2
    for edge_type, edges in workload.typed_edges().items():
        data[edge_type].edge_index = torch.from_numpy(edges)
    sampler = sampler_class(data, workload.TYPED_FANOUTS, is_sorted=True)
    torch.set_num_threads(1)

    def run(seeds: NDArray[np.int64]) -> Any:
        nodes = torch.from_numpy(seeds // 2)
        return sampler.sample_from_nodes(NodeSamplerInput(None, nodes, input_type="even"))

    def ends(out: Any) -> tuple[Any, Any]:
        ids = {name: 2 * out.node[name] + parity for parity, name in enumerate(workload.TYPES)}
        return (
            torch.cat([ids[key[0]][rows] for key, rows in out.row.items()]),
            torch.cat([ids[key[2]][out.col[key]] for key in out.row]),
        )

    return timing.sampling(run, ends, typed=True)


def gather(row_bytes: int = 400) -> Trial:
    x = torch.tensor(workload.x_in_rows_of(row_bytes))
    torch.set_num_threads(1)
    return timing.gathering(lambda ids: x.index_select(0, torch.from_numpy(ids)), row_bytes)


def serve(loader_class: Any = torch_geometric.loader.NeighborLoader) -> Trial:
    loader = loader_class(make_data(), workload.FANOUTS, is_sorted=True)
    return timing.serving(lambda seeds: loader(torch.from_numpy(seeds)), check_batch)


def step() -> Trial:
    """Given the hops' sizes, PyG's model calls `trim_to_layer`."""
    model = torch_geometric.nn.GraphSAGE(
        workload.FEATURES, workload.HIDDEN, len(workload.FANOUTS), workload.CLASSES
    )
    loader = torch_geometric.loader.NeighborLoader(
        make_data(),
        workload.FANOUTS,
        batch_size=workload.BATCH_SIZE,
        sampler=timing.FreshSeeds(learning.STEPS),
        is_sorted=True,
    )

    def forward(batch: Data) -> tuple[torch.Tensor, torch.Tensor]:
        logits = model(
            batch.x,
            batch.edge_index.long(),
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        return logits[: batch.batch_size], batch.y[: batch.batch_size]

    return learning.stepping(model, loader, forward, check_batch)


def embedding() -> Trial:
    table = torch.nn.Embedding(*workload.EMBEDDING, sparse=True)
    optimizer: Any = torch.optim.SparseAdam(table.parameters(), learning.LR)

    def apply() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return learning.embedding_steps(table, apply)


def load(workers: int) -> Trial:
    loader = torch_geometric.loader.NeighborLoader(
        make_data(),
        workload.FANOUTS,
        batch_size=workload.BATCH_SIZE,
        sampler=timing.FreshSeeds(),
        is_sorted=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    return timing.loading(loader, check_batch)


def load_links(
    workers: int = 0, loader_class: Any = torch_geometric.loader.LinkNeighborLoader
) -> Trial:
    loader = loader_class(
        make_data(),
        workload.FANOUTS,
        torch.from_numpy(workload.links()),
        neg_sampling="binary",
        batch_size=workload.BATCH_SIZE,
        sampler=timing.FreshSeeds(links=True),
        is_sorted=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    return timing.loading(loader, check_link_batch)


def build() -> Trial:
    edge_index = torch.from_numpy(workload.mapped("shuffled").astype(np.int64))
    data = Data(edge_index=edge_index, num_nodes=workload.num_nodes())
    return timing.building(lambda: torch_geometric.sampler.utils.to_csc(data), lambda csc: csc)
