"""`hopstore predict`: a trained model's classes or embeddings for every node."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Annotated

import typer

from hopstore.cli.options import AsJson
from hopstore.cli.progress import progress_bar


def predict(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    checkpoint: Annotated[Path, typer.Option(metavar="DIR", help="From `hopstore train`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .npy file to write.")],
    embeddings: Annotated[
        bool,
        typer.Option("--embeddings", help="Write a classifier's last hidden layer, not classes."),
    ] = False,
    node_type: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="Which end to write, for links between two types."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write every node's class or embedding, computed from all of its neighbours."""
    from hopstore.io.checkpoints.checkpoint import open_checkpoint
    from hopstore.io.dataset import open_dataset

    start = time.perf_counter()
    _check_out(out, dataset, checkpoint)
    opened, saved = open_dataset(dataset), open_checkpoint(checkpoint)

    from hopstore.inference.predict import Prediction

    prediction = Prediction(opened, saved, node_type, embeddings=embeddings)
    for line in prediction.notes:
        typer.echo(line, err=True)
    with progress_bar(transient=True) as show:
        written = prediction.write(out, lambda done, total: show("", done, total))

    seconds = time.perf_counter() - start
    if as_json:
        facts = {"out": str(out), **dataclasses.asdict(written), "seconds": seconds}
        typer.echo(json.dumps(facts, indent=2))
        return
    kind = f" of {written.node_type!r}" if len(opened.node_types) > 1 else ""
    columns = ", ".join(written.columns)
    typer.echo(f"Wrote {out}: {columns} for {written.rows:,} nodes{kind} ({seconds:.1f} s).")


def _check_out(out: Path, *inputs: Path) -> None:
    if out.suffix.lower() not in (".parquet", ".npy"):
        raise ValueError(f"[predict] Expected --out to end in .parquet or .npy, got {str(out)!r}.")
    if out.exists() and not out.is_file():
        raise ValueError(f"[predict] Expected --out to be a file, got the folder or device {out}.")
    for folder in inputs:
        if out.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"[predict] Expected --out to be outside {folder}, got {out}.")
