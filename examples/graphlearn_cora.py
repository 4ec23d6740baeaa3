"""GraphLearn-for-PyTorch's quick start on Cora, in two processes that share one Dataset.

    python -m hopstore.compat examples/graphlearn_cora.py CORA

The folder CORA holds cora.cites, cora.content.gz and planetoid_split.csv.
"""

import csv
import gzip
import sys
import tempfile
from pathlib import Path
from typing import Any

import graphlearn_torch as glt  # type: ignore[import-not-found]
import torch
import torch.distributed as dist
from torch.nn import functional

RANKS = 2
EPOCHS = 8


def read_cora(folder: Path) -> Any:
    with gzip.open(folder / "cora.content.gz", "rt") as file:
        papers = [line.rstrip().split("\t", 1) for line in file]
    papers = [[name, *rest.rsplit("\t", 1)] for name, rest in papers]
    rows = {paper[0]: row for row, paper in enumerate(papers)}
    topics = sorted({paper[-1] for paper in papers})
    words = bytearray("".join(words.replace("\t", "") for _, words, _ in papers), "ascii")
    x = (torch.frombuffer(words, dtype=torch.uint8) == ord("1")).view(len(papers), -1).float()
    cites = torch.tensor([rows[paper] for paper in (folder / "cora.cites").read_text().split()])
    cites = cites.view(-1, 2).T
    with (folder / "planetoid_split.csv").open() as file:
        parts = [(rows[line["paper_id"]], line["split"]) for line in csv.DictReader(file)]

    dataset = glt.data.Dataset()
    dataset.build(
        edge_index=torch.cat([cites, cites.flip(0)], dim=1),
        feature_data=x,
        sort_func=glt.data.sort_by_in_degree,
        split_ratio=0.2,
        label=torch.tensor([topics.index(paper[-1]) for paper in papers]),
        device=0,
    )
    names = "train", "val", "test"
    dataset.init_node_split([[row for row, part in parts if part == name] for name in names])
    return dataset


class Sage(torch.nn.Module):
    """GraphSAGE over the hops that `as_pyg_v1` gives."""

    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        sizes = (features, hidden), (hidden, classes)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(n, 2 * m) for n, m in sizes)

    def forward(self, x: torch.Tensor, adjs: list[Any]) -> torch.Tensor:
        for layer, ((found, expanded), _, size) in zip(self.layers, adjs, strict=True):
            if layer is not self.layers[0]:
                x = functional.dropout(x.relu(), 0.5, self.training)
            own, sent = layer(x).chunk(2, dim=1)
            own = own[: size[1]]
            degrees = torch.bincount(expanded, minlength=len(own)).clamp(min=1)
            x = own + torch.zeros_like(own).index_add(0, expanded, sent[found]) / degrees[:, None]
        return x


def train(rank: int, dataset: Any, meeting: str) -> float:
    """Return the test accuracy. Each rank takes its share of the seeds."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=RANKS)
    torch.manual_seed(0)  # So the ranks' models start alike.
    labels = dataset.node_labels.to(device)
    model = Sage(dataset.node_features.size(1), 32, int(labels.max()) + 1).to(device)
    torch.manual_seed(rank)

    def loader(seeds: torch.Tensor, **options: Any) -> Any:
        own = seeds[rank::RANKS]
        return glt.loader.NeighborLoader(
            dataset, [10, 5], own, device=device, as_pyg_v1=True, **options
        )

    train_loader = loader(dataset.train_idx, batch_size=35, shuffle=True, drop_last=True)
    for _ in range(EPOCHS):
        for batch_size, n_id, adjs in train_loader:
            logits = model(dataset.node_features[n_id], adjs)
            model.zero_grad()
            functional.cross_entropy(logits, labels[n_id[:batch_size]]).backward()  # type: ignore[no-untyped-call]
            for weight in model.parameters():
                assert weight.grad is not None
                dist.all_reduce(weight.grad)
                weight.data -= 0.8 / RANKS * weight.grad

    model.eval()
    right = torch.zeros((), dtype=torch.int64, device=device)
    with torch.no_grad():
        for batch_size, n_id, adjs in loader(dataset.test_idx, batch_size=500):
            guesses = model(dataset.node_features[n_id], adjs).argmax(1)
            right += (guesses == labels[n_id[:batch_size]]).sum()
    dist.all_reduce(right)
    dist.destroy_process_group()
    return int(right) / len(dataset.test_idx)


def run(rank: int, dataset: Any, meeting: str) -> None:
    accuracy = train(rank, dataset, meeting)
    if rank == 0:
        print(f"test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = read_cora(Path(sys.argv[1])), f"file://{scratch}/meeting"
        torch.multiprocessing.spawn(run, arguments, nprocs=RANKS)  # type: ignore[attr-defined, no-untyped-call]
