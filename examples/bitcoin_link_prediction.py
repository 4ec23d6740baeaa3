"""Predict who rates whom next on Bitcoin OTC, from the ratings given until then.

Only the loader's import differs from a plain PyG script. The folder holds SNAP's
soc-sign-bitcoinotc.csv.gz: see docs/agreement.md.
"""

import argparse
from pathlib import Path

import pyarrow.csv
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv

from hopstore.pyg import LinkNeighborLoader

EPOCHS = 1


def read_graph(folder: Path) -> Data:
    """Return the ratings in order of time, and then their reverses."""
    names = pyarrow.csv.ReadOptions(column_names=["rater", "rated", "rating", "seconds"])
    table = pyarrow.csv.read_csv(folder / "soc-sign-bitcoinotc.csv.gz", names).sort_by("seconds")
    rater, rated, rating, seconds = (torch.tensor(column.to_numpy()) for column in table.columns)
    ids, index = torch.stack([rater, rated]).unique(return_inverse=True)  # type: ignore[no-untyped-call]
    time = (seconds * 1000).long()  # Sampling takes whole numbers.
    direction = torch.tensor([1, -1]).repeat_interleave(len(time))
    return Data(
        edge_index=torch.cat([index, index.flip(0)], dim=1),
        edge_attr=torch.stack([rating.repeat(2) / 10, direction], dim=1),
        time=time.repeat(2),
        num_nodes=len(ids),
    )


def make_loader(data: Data, ratings: torch.Tensor, shuffle: bool) -> LinkNeighborLoader:
    return LinkNeighborLoader(
        data,
        [5, 3],
        edge_label_index=data.edge_index[:, ratings],
        # Edges up to this time are sampled: not the rating itself, its reverse or any later one.
        edge_label_time=data.time[ratings] - 1,
        time_attr="time",
        neg_sampling="binary",
        batch_size=256,
        shuffle=shuffle,
    )


class Model(torch.nn.Module):
    """Traders have no features, so it goes by the values, directions and ages of their ratings."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()

        def mlp(inputs: int, outputs: int) -> torch.nn.Module:
            linear = torch.nn.Linear
            return torch.nn.Sequential(
                linear(inputs, width), torch.nn.ReLU(), linear(width, outputs)
            )

        self.width = width
        self.convs = torch.nn.ModuleList(GINEConv(mlp(width, width), edge_dim=3) for _ in range(2))
        self.score = mlp(2 * width, 1)

    def forward(self, batch: Data) -> torch.Tensor:
        now = batch.edge_label_time[batch.batch[batch.edge_index[1]]]
        age = ((now - batch.time) / 86_400_000).log1p() / 4  # From days.
        edge_attr = torch.cat([batch.edge_attr, age[:, None]], dim=1)
        h = torch.zeros(batch.num_nodes, self.width)
        for conv in self.convs:
            h = conv(h, batch.edge_index, edge_attr)
        rater, rated = batch.edge_label_index
        logits: torch.Tensor = self.score(torch.cat([h[rater], h[rated]], dim=1))[:, 0]
        return logits


def auc(positive: torch.Tensor, negative: torch.Tensor) -> float:
    """Return how often a link outscores a negative, where a tie counts half."""
    ordered = negative.sort().values
    below = torch.searchsorted(ordered, positive) + torch.searchsorted(
        ordered, positive, right=True
    )
    return float(below.double().mean()) / (2 * len(negative))


def train_and_test(data: Data, seed: int, epochs: int = EPOCHS) -> dict[str, float]:
    torch.manual_seed(seed)
    ratings = torch.arange(data.num_edges // 2)
    past, future = ratings.tensor_split([int(0.85 * len(ratings))])
    train, test = make_loader(data, past, shuffle=True), make_loader(data, future, shuffle=False)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                model(batch), batch.edge_label
            )
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    with torch.no_grad():
        results = [(model(batch), batch.edge_label) for batch in test]
    scores, labels = map(torch.cat, zip(*results, strict=True))
    return {"AUC": auc(scores[labels == 1], scores[labels == 0])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, score in train_and_test(read_graph(args.folder), args.seed, args.epochs).items():
        print(f"test {name}: {score:.3f}")
