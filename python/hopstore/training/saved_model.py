"""The model in a checkpoint of `hopstore train`. docs/predict.md has the format."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from hopstore.io.checkpoints.checkpoint import Checkpoint
from hopstore.io.dataset import Dataset
from hopstore.table import Table
from hopstore.training.model import Sage
from hopstore.training.reach import Edges, Nodes, Reach, listed, nodes_of, topology
from hopstore.training.scaler import Scaler
from hopstore.training.weights import Weights

_KEY = "hopstore_train"
_VERSION = 1


@dataclass
class SavedModel:
    """The best epoch's model, over a dataset. The keys are positions in `Reach.nodes`."""

    model: Sage
    scalers: dict[int, Scaler]
    embeddings: dict[int, Table]
    classes: list[str] | None


def model_meta(model: Sage, classes: list[str] | None) -> dict[str, Any]:
    reach = model.reach
    described = {
        "nodes": [{"name": n.name, "depth": n.depth, "width": n.width} for n in reach.nodes],
        "edges": [edges.key for edges in reach.edges],
        "layers": reach.hops,
        **model.sizes,
        "classes": classes,
    }
    return {_KEY: _VERSION, "model": described}


def model_tensors(weights: Weights) -> dict[str, torch.Tensor]:
    tensors = {f"model.{name}": each for name, each in weights.best.items()}
    for i, scaler in weights.inputs.scalers.items():
        tensors |= {f"shift{i}": scaler.shift, f"scale{i}": scaler.scale}
    return tensors


def table_name(position: int) -> str:
    return f"embedding{position}"


def meta_of(op: str, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return its `meta`, if `hopstore train` wrote it."""
    meta = checkpoint.meta if isinstance(checkpoint.meta, dict) else {}
    if meta.get(_KEY) != _VERSION:
        got = f"version {meta[_KEY]!r}. Upgrade hopstore" if _KEY in meta else "another program's"
        raise ValueError(
            f"[{op}] {checkpoint.path}: Expected a checkpoint of `hopstore train` in version "
            f"{_VERSION}, got {got}."
        )
    return meta


def fill(op: str, checkpoint: Checkpoint, tensors: dict[str, torch.Tensor]) -> None:
    """Copy the arrays of these names into `tensors`."""
    for name, tensor in tensors.items():
        saved = checkpoint.arrays.get(name)
        if saved is None or saved.shape != tensor.shape:
            raise ValueError(
                f"[{op}] {checkpoint.path}: Expected an array {name!r} of the shape "
                f"{list(tensor.shape)}, got {'none' if saved is None else list(saved.shape)}."
            )
        tensor.copy_(torch.tensor(saved))


def read_model(op: str, checkpoint: Checkpoint, dataset: Dataset) -> SavedModel:
    """The dataset needs the model's types and features, and for an embedding also its ids."""
    saved = meta_of(op, checkpoint)["model"]
    nodes = [_nodes(op, dataset, **each) for each in saved["nodes"]]
    names, edges = [each.name for each in nodes], []
    for key in map(tuple, saved["edges"]):
        _require_type(op, dataset, "edge", key, dataset.edge_types)
        edges.append(
            Edges(key, names.index(key[0]), names.index(key[2]), topology(dataset[key].graph))
        )
    sizes = {name: saved[name] for name in ("embedding_dim", "hidden", "outputs")}
    model = Sage(Reach(nodes, edges, saved["layers"]), **sizes, dropout=0).eval()
    fill(op, checkpoint, {f"model.{name}": each for name, each in model.net.state_dict().items()})

    scalers, embeddings = {}, {}
    for i, each in enumerate(nodes):
        if each.width:
            shift, scale = torch.empty(2, each.width)
            fill(op, checkpoint, {f"shift{i}": shift, f"scale{i}": scale})
            scalers[i] = Scaler(shift, scale)
            continue
        try:
            embeddings[i] = checkpoint.table(table_name(i), dataset[each.name])
        except ValueError as error:
            raise ValueError(
                f"[{op}] Expected the nodes of {each.name!r} in {dataset.path} to have the "
                f"embeddings that they were trained with. {error}"
            ) from None
    return SavedModel(model, scalers, embeddings, saved["classes"])


def _nodes(op: str, dataset: Dataset, name: str, depth: int, width: int) -> Nodes:
    _require_type(op, dataset, "node", name, dataset.node_types)
    found = nodes_of(dataset, name, depth)
    if width not in (0, found.width):
        raise ValueError(
            f"[{op}] Expected the nodes of {name!r} in {dataset.path} to have {width} features, as "
            f"in training, got {found.width}."
        )
    return found if width else replace(found, x=None)


def _require_type(op: str, dataset: Dataset, kind: str, name: object, known: list[Any]) -> None:
    if name not in known:
        raise ValueError(
            f"[{op}] Expected {dataset.path} to have the model's {kind} type {name!r}, got "
            f"{listed(known)}."
        )
