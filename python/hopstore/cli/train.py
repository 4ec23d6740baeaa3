"""`hopstore train`: GraphSAGE on a dataset's labels."""

import contextlib
import dataclasses
import json
import math
from pathlib import Path
from typing import Annotated

import typer

from hopstore import _gpu
from hopstore._sizes import parse_size, show_size
from hopstore.cli.options import AsJson, BatchSize, Fanout, parse_fanout
from hopstore.comm import Communicator


def train(
    context: typer.Context,
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    node_type: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="The type to classify, if several have labels."),
    ] = None,
    fanout: Fanout = "15,10",
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="Run this many. By default, stop when validation stalls."),
    ] = None,
    batch_size: BatchSize = 512,
    hidden: Annotated[int, typer.Option(min=1, max=1 << 14, help="Width of a layer.")] = 64,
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
    as_json: AsJson = False,
) -> None:
    """Train GraphSAGE to classify nodes, and test it at its best validation epoch."""
    from rich import progress
    from rich.console import Console

    from hopstore.io.dataset import open_dataset
    from hopstore.io.sharding import TOPOLOGIES

    comm: Communicator = context.obj
    fanouts = parse_fanout("train", fanout)
    if not 0 < lr < math.inf:
        raise ValueError(f"[train] Expected --lr to be a positive number, got {lr}.")
    if topology not in TOPOLOGIES:
        raise ValueError(f"[train] Expected --topology to be sharded or host, got {topology!r}.")
    remote = 0 if remote_cache is None else parse_size("train", "--remote-cache", remote_cache)
    neighbours = comm.hosts.count(comm.host)
    budget = None if cache is None else parse_size("train", "--cache", cache) // neighbours
    opened = open_dataset(dataset, cache=budget)

    from hopstore.training.loop import Options, Status, Trainer
    from hopstore.training.placement import place
    from hopstore.training.spreading import Spreading
    from hopstore.training.task import read_task
    from hopstore.training.team import Team

    options = Options(fanouts, epochs, batch_size, hidden, lr, seed)
    spreading, on_disk = Spreading(topology, remote), budget is not None
    if comm.size > 1:
        from hopstore.training import parallel

        parallel.require_same_run(comm, opened, options, spreading, on_disk=on_disk)
    task = read_task(opened, seed, len(fanouts), node_type, comm)
    kind = f" of {task.target!r}" if len(opened.node_types) > 1 else ""
    placed = place(task.reach, device, comm, on_disk=on_disk, spreading=spreading)
    task.reach = placed.reach
    del opened  # With it go the mappings of the files that were copied.
    ranks = ""
    joining: contextlib.AbstractContextManager[Team] = contextlib.nullcontext(Team())
    if comm.size > 1:
        hosts = f" on {comm.num_hosts} hosts" if comm.num_hosts > 1 else ""
        ranks = f" with {comm.size} ranks{hosts} and {placed.backend}"
        joining = parallel.joined(comm, placed.backend)
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in task.rows.items())
    for line in (
        *task.notes,
        *placed.notes,
        f"Training GraphSAGE on {placed.label}{ranks}: {sizes} nodes{kind}.",
    ):
        typer.echo(line, err=True)

    columns = progress.BarColumn(), progress.TimeElapsedColumn(), "{task.description}"
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        row = bar.add_task("", total=None)

        def report(status: Status) -> None:
            text = f"epoch {status.epoch}  loss {status.loss:.3f}"
            if status.best_val_accuracy is not None:
                text += f"  best val {status.best_val_accuracy:.3f}"
            bar.update(row, description=text, completed=status.step, total=status.total_steps)

        advice = "Lower --batch-size, --fanout or --hidden, or pass --device cpu."
        with joining as team, _gpu.torch_memory_errors("train", advice):
            trainer = Trainer(placed, task, options, team)
            result, traffic = trainer.fit(report), trainer.traffic()
        bar.update(row, total=bar.tasks[0].completed)

    if as_json:
        where = {"device": str(placed.device), "ranks": comm.size, "hosts": comm.num_hosts}
        typer.echo(json.dumps(dataclasses.asdict(result) | where | traffic, indent=2))
        return
    typer.echo(f"best epoch     {result.best_epoch} of {result.epochs} ({result.seconds:.1f} s)")
    if comm.num_hosts > 1:
        typer.echo(f"bytes sent     {show_size(int(traffic['bytes_sent']))}")
        hits = f"{traffic['cache_hit_rate']:.4f} of {traffic['remote_rows']:,} remote rows"
        typer.echo(f"cache hit rate {hits}")
    for part, name, score in (
        ("val", "accuracy", result.val_accuracy),
        ("test", "macro F1", result.test_macro_f1),
        ("test", "accuracy", result.test_accuracy),
    ):
        shown = f"no {part} nodes" if score is None else f"{score:.4f}"
        typer.echo(f"{f'{part} {name}':<15}{shown}")
