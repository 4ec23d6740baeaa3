"""`hopstore bench`: this machine's sampling and gather rates."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hopstore.cli.options import AsJson, BatchSize, Fanout, parse_fanout

if TYPE_CHECKING:
    from hopstore import Dataset, Graph, Table


def bench(
    dataset: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DATASET]", help="A stored dataset. By default, a generated graph."
        ),
    ] = None,
    fanout: Fanout = "15,10,5",
    batch_size: BatchSize = 1024,
    batches: Annotated[int, typer.Option(min=1, help="Batches to time.")] = 20,
    edge_type: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Of a typed dataset: a relation, or SRC,NAME,DST. Default: the largest that fits.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure this machine's sampling and gather rates, on one thread and on all."""
    from hopstore import Table, get_num_threads, rates, synthetic
    from hopstore.io.dataset import open_dataset

    fanouts = parse_fanout("bench", fanout)
    x: Table | None
    chosen = None
    if dataset is None:
        if edge_type is not None:
            raise ValueError("[bench] Expected a dataset along with --edge-type, got none.")
        typer.echo("Generating a graph.", err=True)
        made = synthetic.communities(500_000, degree=30, features=100)
        graph, x = made.graph, Table.from_array(made.x)
    else:
        opened = open_dataset(dataset)
        key, graph, x = _edges_to_measure(opened, edge_type)
        chosen = list(key) if opened.is_typed else None

    results = [
        rates.measure(graph, x, fanouts, batch_size=batch_size, batches=batches, threads=threads)
        for threads in sorted({1, get_num_threads()})
    ]
    if as_json:
        facts = {"num_nodes": graph.num_nodes, "num_edges": graph.num_edges, "fanout": fanouts}
        facts |= {"batch_size": batch_size, "rates": [dataclasses.asdict(r) for r in results]}
        typer.echo(json.dumps({**facts, "edge_type": chosen}, indent=2))
        return
    if chosen is not None:
        typer.echo(f"{' '.join(chosen)}; --edge-type chooses another")
    typer.echo(
        f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges; {batch_size:,} seeds at fan-out "
        f"{fanout} give {results[0].edges_per_batch:,.0f} edges a batch"
    )
    typer.echo("threads  sample (M edges/s)  gather (GB/s)  loader (batches/s)")
    for result in results:
        speed = result.gathered_bytes_per_second
        gather = "no features" if speed is None else f"{speed / 1e9:.2f}"
        typer.echo(
            f"{result.threads:>7}{result.sampled_edges_per_second / 1e6:>20.1f}{gather:>15}"
            f"{result.batches_per_second:>20.1f}"
        )


def _edges_to_measure(
    dataset: "Dataset", name: str | None
) -> "tuple[tuple[str, str, str], Graph, Table | None]":
    """Return an edge type within one node type, its graph, and the nodes' features."""
    within = [key for key in dataset.edge_types if key[0] == key[2]]
    if name is not None:
        key = dataset[(name,) if (name,) in dataset else tuple(name.split(","))].type
    else:
        key = max(within or dataset.edge_types, key=lambda each: dataset[each].num_edges)
    if key not in within:
        advice = f"Pass --edge-type {','.join(within[0])}" if within else "The dataset has none"
        raise ValueError(
            f"[bench] Expected an edge type within one node type, got {key}. {advice}. "
            "`hopstore train DATASET --epochs 1` times an epoch over all types."
        )
    return key, dataset[key].graph, dataset[key[0]].x
