"""`hopstore train`: GraphSAGE on a dataset's labels or links."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from hopstore import _gpu
from hopstore._sizes import parse_size, show_size
from hopstore.cli.options import AsJson, BatchSize, Fanout, parse_fanout
from hopstore.cli.progress import progress_bar
from hopstore.comm import Communicator

_SCORES = {
    "val_accuracy": "val accuracy",
    "test_macro_f1": "test macro F1",
    "test_accuracy": "test accuracy",
    "val_auc": "val AUC",
    "test_mrr": "test MRR",
    "test_auc": "test AUC",
}


def train(
    context: typer.Context,
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    task: Annotated[
        str, typer.Option(metavar="node|link", help="Classify nodes, or predict held-out edges.")
    ] = "node",
    node_type: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="The type to classify, if several have labels."),
    ] = None,
    edge_type: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="The links to predict: NAME or SRC,NAME,DST."),
    ] = None,
    fanout: Fanout = "15,10",
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="Run this many. By default, stop when validation stalls."),
    ] = None,
    batch_size: BatchSize = 512,
    hidden: Annotated[int, typer.Option(min=1, max=1 << 14, help="Width of a layer.")] = 64,
    embedding_dim: Annotated[
        int,
        typer.Option(min=1, max=1 << 14, help="Width of the row that a featureless node learns."),
    ] = 32,
    lr: Annotated[float, typer.Option(help="Adam's learning rate.")] = 0.01,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Fixes the whole run.")] = 0,
    device: Annotated[
        str, typer.Option(help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")
    ] = "auto",
    cache: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Leave features on disk, and keep this much in memory."),
    ] = None,
    topology: Annotated[
        str,
        typer.Option(metavar="sharded|host", help="Across hosts: host keeps all edges on each."),
    ] = "sharded",
    remote_cache: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Across hosts: each keeps this much of others' features."
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the run here, and at its end the model."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --checkpoint, if there is one.")
    ] = False,
    checkpoint_every: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest time between two saves.")
    ] = 300,
    as_json: AsJson = False,
) -> None:
    """Train GraphSAGE to classify nodes or predict links, and test it at its best epoch."""
    from hopstore.io.dataset import open_dataset
    from hopstore.io.sharding import TOPOLOGIES

    comm: Communicator = context.obj
    fanouts = parse_fanout("train", fanout)
    _check_task(task, node_type, edge_type)
    if not 0 < lr < math.inf:
        raise ValueError(f"[train] Expected --lr to be a positive number, got {lr}.")
    if topology not in TOPOLOGIES:
        raise ValueError(f"[train] Expected --topology to be sharded or host, got {topology!r}.")
    if resume and checkpoint is None:
        raise ValueError("[train] Expected --checkpoint DIR with --resume, got none.")
    if not checkpoint_every >= 0:
        raise ValueError(
            f"[train] Expected --checkpoint-every to be 0 or more, got {checkpoint_every}."
        )
    remote = 0 if remote_cache is None else parse_size("train", "--remote-cache", remote_cache)
    neighbours = comm.hosts.count(comm.host)
    budget = None if cache is None else parse_size("train", "--cache", cache) // neighbours
    opened = open_dataset(dataset, cache=budget)

    from hopstore.training.links import LinkTask, read_links
    from hopstore.training.loop import Status, Trainer
    from hopstore.training.options import Options
    from hopstore.training.placement import place
    from hopstore.training.resuming import Checkpoints, Saving
    from hopstore.training.spreading import Spreading
    from hopstore.training.task import Task, read_task
    from hopstore.training.team import Team

    options = Options(fanouts, epochs, batch_size, hidden, lr, seed, embedding_dim, task)
    spreading, on_disk = Spreading(topology, remote), budget is not None
    if comm.size > 1:
        from hopstore.training import parallel

        parallel.require_same_run(comm, opened, options, spreading, on_disk=on_disk)
        comm.require_same("train", **{"--checkpoint and --resume": (bool(checkpoint), resume)})
    work: Task | LinkTask
    if task == "link":
        work = read_links(opened, seed, len(fanouts), edge_type, comm)
    else:
        work = read_task(opened, seed, len(fanouts), node_type, comm)
    checkpoints = None
    if checkpoint is not None:
        saving = Saving(checkpoint, resume, checkpoint_every)
        checkpoints = Checkpoints(saving, opened, work, options, comm)
    summary = work.summary(is_typed=opened.is_typed)
    placed = place(
        work.reach, device, comm, on_disk=on_disk, spreading=spreading, embedding_dim=embedding_dim
    )
    work.reach = placed.reach
    del opened  # With it go the mappings of the files that were copied.
    ranks = ""
    joining: contextlib.AbstractContextManager[Team] = contextlib.nullcontext(Team())
    if comm.size > 1:
        hosts = f" on {comm.num_hosts} hosts" if comm.num_hosts > 1 else ""
        ranks = f" with {comm.size} ranks{hosts} and {placed.backend}"
        joining = parallel.joined(comm, placed.backend)
    for line in (
        *work.notes,
        *placed.notes,
        *(checkpoints.notes if checkpoints else []),
        f"Training GraphSAGE on {placed.label}{ranks}: {summary}.",
    ):
        typer.echo(line, err=True)

    with progress_bar() as show:

        def report(status: Status) -> None:
            text = f"epoch {status.epoch}  loss {status.loss:.3f}"
            if status.best_score is not None:
                text += f"  best val {status.best_score:.3f}"
            show(text, status.step, status.total_steps)

        advice = "Lower --batch-size, --fanout or --hidden, or pass --device cpu."
        with joining as team, _gpu.torch_memory_errors("train", advice):
            trainer = Trainer(placed, work, options, team)
            result, traffic = trainer.fit(report, checkpoints), trainer.traffic()

    facts = dataclasses.asdict(result)
    where = {"device": str(placed.device), "ranks": comm.size, "hosts": comm.num_hosts}
    facts = facts.pop("scores") | facts | where | traffic
    typer.echo(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def _check_task(task: str, node_type: str | None, edge_type: str | None) -> None:
    if task not in ("node", "link"):
        raise ValueError(f"[train] Expected --task to be node or link, got {task!r}.")
    for flag, value, own in (
        ("--node-type", node_type, "node"),
        ("--edge-type", edge_type, "link"),
    ):
        if value is not None and task != own:
            raise ValueError(f"[train] Expected --task {own} with {flag}, got --task {task}.")


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"best epoch     {facts['best_epoch']} of {facts['epochs']} ({facts['seconds']:.1f} s)"
    if facts["hosts"] > 1:
        yield f"bytes sent     {show_size(int(facts['bytes_sent']))}"
        hits = f"{facts['cache_hit_rate']:.4f} of {facts['remote_rows']:,} remote rows"
        yield f"cache hit rate {hits}"
    for key, name in _SCORES.items():
        if key not in facts:
            continue
        part, _, metric = key.partition("_")
        what = "nodes" if "test_accuracy" in facts else "links"
        shown = f"no {part} {what}" if facts[key] is None else f"{facts[key]:.4f}"
        if (baseline := facts.get(f"{part}_baseline_{metric}")) is not None:
            shown += f" (product of degrees: {baseline:.4f})"
        yield f"{name:<15}{shown}"
