"""Train PyG's GraphSAGE on any number of ranks and hosts.

torchrun --standalone --nproc-per-node 2 examples/train_ranks.py
torchrun --nnodes 2 --node-rank NUMBER --master-addr FIRST_HOST examples/train_ranks.py
"""

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import hopstore as hs
from hopstore.pyg import NeighborLoader


def main() -> float:
    comm = hs.init()

    # Every rank makes the same graph. Edges stay within a class, and features say little about it.
    torch.manual_seed(0)
    num_nodes = 4000
    y = torch.arange(num_nodes) % 4
    src = torch.randint(num_nodes, (10 * num_nodes,))
    dst = 4 * torch.randint(num_nodes // 4, src.shape) + y[src]
    x = hs.Table.from_array(torch.randn(num_nodes, 16) + torch.eye(4, 16)[y]).shard(comm)
    data = Data(x=x, y=y, edge_index=torch.stack([src, dst]))
    is_train = torch.rand(num_nodes) < 0.5

    # Every rank passes all seeds, and gets its share of them in equally many batches.
    train = NeighborLoader(data, [10, 5], is_train, batch_size=128, shuffle=True, comm=comm)
    test = NeighborLoader(data, [10, 5], ~is_train, batch_size=1024, comm=comm)
    model = GraphSAGE(in_channels=16, hidden_channels=32, num_layers=2, out_channels=4)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for _ in range(3):
        for batch in train:
            logits = replica(batch.x, batch.edge_index)[: batch.batch_size]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    right = torch.zeros(())
    with torch.no_grad():
        for batch in test:
            right += (model(batch.x, batch.edge_index).argmax(1) == batch.y)[
                : batch.batch_size
            ].sum()
    torch.distributed.all_reduce(right)
    return float(right / (~is_train).sum())


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    accuracy = main()
    if torch.distributed.get_rank() == 0:
        print(f"test accuracy {accuracy:.3f}")
