"""Predict the genres of movies in a graph of movies, directors and actors.

Only the loader's import differs from a plain PyG script. The folder holds the IMDB graph of Yun et
al. (2019) as Parquet files, and their split: see docs/agreement.md.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, HeteroDictLinear, SAGEConv

from hopstore.pyg import NeighborLoader

EPOCHS = 10


def read_graph(folder: Path) -> HeteroData:
    def read(name: str) -> pa.Table:
        return pyarrow.parquet.read_table(folder / f"imdb_{name}.parquet.gzip")

    movies = [read("movies_with_genre"), read("movies_without_genre")]
    nodes = {
        "movie": pa.concat_tables(movies, promote_options="default"),
        "director": read("directors"),
        "actor": read("actors"),
    }

    def rows(kind: str, ids: pa.ChunkedArray) -> torch.Tensor:
        return torch.tensor(pa.compute.index_in(ids, nodes[kind]["nodeId"]).to_numpy()).long()

    data = HeteroData()
    for kind, table in nodes.items():
        data[kind].x = torch.from_numpy(np.stack(table["plot_keywords"].to_numpy())).float()
    data["movie"].y = torch.tensor(nodes["movie"]["genre"].fill_null(-1).to_numpy())
    for kind, relation in (("actor", "acted_in"), ("director", "directed_in")):
        edges = read(relation)
        ends = rows(kind, edges["sourceNodeId"]), rows("movie", edges["targetNodeId"])
        data[kind, relation, "movie"].edge_index = torch.stack(ends)
        data["movie", f"rev_{relation}", kind].edge_index = torch.stack(ends[::-1])
    split = pyarrow.csv.read_csv(folder / "gtn_split.csv")
    for part in ("train", "test"):
        mask = torch.zeros(data["movie"].num_nodes, dtype=torch.bool)
        mask[rows("movie", split.filter(pa.compute.field("split") == part)["nodeId"])] = True
        data["movie"][f"{part}_mask"] = mask
    return data


class Model(torch.nn.Module):
    def __init__(self, data: HeteroData, width: int = 32, classes: int = 3) -> None:
        super().__init__()
        self.embed = HeteroDictLinear(data.num_node_features, width)
        self.convs = torch.nn.ModuleList(
            HeteroConv({kind: SAGEConv(width, width) for kind in data.edge_types}) for _ in range(2)
        )
        self.dropout = torch.nn.Dropout(0.5)
        self.classify = torch.nn.Linear(width, classes)

    def forward(self, batch: HeteroData) -> torch.Tensor:
        h = self.embed(batch.x_dict)
        for conv in self.convs:
            h = conv({kind: self.dropout(x.relu()) for kind, x in h.items()}, batch.edge_index_dict)
        logits: torch.Tensor = self.classify(h["movie"][: batch["movie"].batch_size])
        return logits


def train_and_test(data: HeteroData, seed: int, epochs: int = EPOCHS) -> dict[str, float]:
    torch.manual_seed(seed)
    movies = data["movie"]
    train = NeighborLoader(data, [5, 5], ("movie", movies.train_mask), batch_size=100, shuffle=True)
    test = NeighborLoader(data, [5, 5], ("movie", movies.test_mask), batch_size=2048)
    model = Model(data)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003, weight_decay=0.001)

    for _ in range(epochs):
        for batch in train:
            y = batch["movie"].y[: batch["movie"].batch_size]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), y).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    model.eval()
    with torch.no_grad():
        guess = torch.cat([model(batch).argmax(1) for batch in test])
    y = movies.y[movies.test_mask]
    right, guessed, actual = (ids.bincount(minlength=3) for ids in (y[guess == y], guess, y))
    return {
        "macro F1": float((2 * right / (guessed + actual)).mean()),
        "accuracy": float(right.sum() / len(y)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, score in train_and_test(read_graph(args.folder), args.seed, args.epochs).items():
        print(f"test {name}: {score:.3f}")
