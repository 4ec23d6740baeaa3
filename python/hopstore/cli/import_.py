"""`hopstore import`: from the files that people have to a stored dataset."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from hopstore._sizes import parse_size

_FILE_FLAGS = ("--edges", "--nodes", "--features", "--split")
_OF_ANY_IMPORT = ("out", "schema", "ogb", "ogb_split", "dtype", "memory")
_SECONDS_BETWEEN_LINES = 10

_EDGES, _NODES = "Edges", "Nodes"
_READING = "Reading (told from the files unless given)"

Names: TypeAlias = list[str] | None
Text: TypeAlias = str | None
Switch: TypeAlias = bool | None


def _option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def _same(*names: str) -> Any:
    return typer.Option(*names, hidden=True)


def import_(
    context: typer.Context,
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="The dataset to write; replaces an older one.")
    ],
    schema: Annotated[Path | None, _option(None, "FILE", "A typed graph, in YAML.")] = None,
    ogb: Annotated[Path | None, _option(None, "DIR", "A dataset in OGB's raw layout.")] = None,
    ogb_split: Annotated[Text, _option(None, "NAME", "Which split, if it has several.")] = None,
    dtype: Annotated[
        Text, _option(None, "DTYPE", "Of features: float32, float16, bfloat16 or float64.")
    ] = None,
    memory: Annotated[
        Text, _option(None, "SIZE", "The most to use, such as 1GiB. Default: half of what is free.")
    ] = None,
    edges: Annotated[Names, _option(_EDGES, "FILE", "One edge a row, or a sparse matrix.")] = None,
    src: Annotated[Text, _option(_EDGES, "COL", "Sources. Default: by name, else 0.")] = None,
    dst: Annotated[Text, _option(_EDGES, "COL", "Destinations. Default: by name, else 1.")] = None,
    weight: Annotated[Text, _option(_EDGES, "COL", "Weights. Default: a matrix's values.")] = None,
    time: Annotated[Text, _option(_EDGES, "COL", "Integers, fractional seconds or dates.")] = None,
    time_unit: Annotated[Text, _option(_EDGES, "UNIT", "What times count: s, ms, us, ns.")] = None,
    time_format: Annotated[Text, _option(_EDGES, "FORMAT", "Of dates, such as %d/%m/%Y.")] = None,
    edge_features: Annotated[Text, _option(_EDGES, "COLS", "Features of the edges.")] = None,
    undirected: Annotated[
        bool, _option(_EDGES, None, "Store each distinct pair in each direction.", "--undirected")
    ] = False,
    nodes: Annotated[Names, _option(_NODES, "FILE", "One node a row: id, features, label.")] = None,
    id: Annotated[
        Text, _option(_NODES, "COL", "Ids; '' for row numbers. Default: 0.", "--id")
    ] = None,
    label: Annotated[Text, _option(_NODES, "COL", "Classes.")] = None,
    targets: Annotated[Text, _option(_NODES, "COLS", "Numbers to predict, not a class.")] = None,
    node_time: Annotated[Text, _option(_NODES, "COL", "When each node appeared.")] = None,
    feature_columns: Annotated[
        Text, _option(_NODES, "COLS", "Features; '' for none. Default: the other numeric columns.")
    ] = None,
    features: Annotated[Names, _option(_NODES, "FILE", "An array, a table or JSON.")] = None,
    features_id: Annotated[Text, _option(_NODES, "COL", "Ids in that file; '' for none.")] = None,
    split: Annotated[Names, _option(_NODES, "FILE", "Node ids, and train, val or test.")] = None,
    num_nodes: Annotated[int | None, _option(_NODES, "N", "Ids are N row numbers.")] = None,
    first_id: Annotated[
        int | None, _option(_NODES, "0|1", "What row numbers count from. Default: 0.")
    ] = None,
    header: Annotated[
        Switch, _option(_READING, None, "Whether there is a header.", "--header/--no-header")
    ] = None,
    delimiter: Annotated[
        Text, _option(_READING, "SEP", "comma, tab, semicolon, whitespace or a mark.")
    ] = None,
    decimal: Annotated[Text, _option(_READING, "MARK", "point or comma.")] = None,
    encoding: Annotated[Text, _option(_READING, "NAME", "Such as utf-8 or cp1251.")] = None,
    skip: Annotated[int | None, _option(_READING, "N", "Lines to pass over at the top.")] = None,
    comments: Annotated[
        Switch, _option(_READING, None, "Whether # and % start one.", "--comments/--no-comments")
    ] = None,
    transposed: Annotated[
        Switch,
        _option(
            _READING, None, "Whether an array has an edge a column.", "--transposed/--no-transposed"
        ),
    ] = None,
    features_indices: Annotated[
        Switch,
        _option(
            _READING,
            None,
            "Whether JSON lists indices.",
            "--features-indices/--no-features-indices",
        ),
    ] = None,
    nodes_header: Annotated[Switch, _same("--nodes-header/--no-nodes-header")] = None,
    nodes_delimiter: Annotated[Text, _same()] = None,
    nodes_decimal: Annotated[Text, _same()] = None,
    nodes_encoding: Annotated[Text, _same()] = None,
    nodes_skip: Annotated[int | None, _same()] = None,
    features_header: Annotated[Switch, _same("--features-header/--no-features-header")] = None,
    features_delimiter: Annotated[Text, _same()] = None,
    features_decimal: Annotated[Text, _same()] = None,
    features_encoding: Annotated[Text, _same()] = None,
    features_skip: Annotated[int | None, _same()] = None,
    split_header: Annotated[Switch, _same("--split-header/--no-split-header")] = None,
    split_delimiter: Annotated[Text, _same()] = None,
    split_decimal: Annotated[Text, _same()] = None,
    split_encoding: Annotated[Text, _same()] = None,
    split_skip: Annotated[int | None, _same()] = None,
) -> None:
    """Make a dataset from text, Parquet, Arrow, NumPy, Matrix Market or JSON files.

    FILE may be several files, a glob, a folder or file.npz:key. COL is a column's name or its
    position from 0, or from the end if negative. COLS is a list such as a,b,5:-1.

    The options from --header to --skip are for the edges' files. Those for the others start with
    nodes-, features- or split-, as in --no-nodes-header.
    """
    # Arrow's own allocators reserve a gigabyte at once, and keep what has been freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from hopstore.io.importing.importer import import_dataset
    from hopstore.io.importing.ogb import plan_of_ogb
    from hopstore.io.importing.schema import plan_of_flags, plan_of_schema

    given = {k: v for k, v in context.params.items() if v is not None and v != ()}
    flags = {k: v for k, v in given.items() if k not in _OF_ANY_IMPORT}
    if not undirected:
        del flags["undirected"]
    if ogb is None and ogb_split is not None:
        raise ValueError("[import] Expected --ogb along with --ogb-split, got none.")
    if schema is not None:
        _refuse("--schema", [*flags, *given.keys() & {"ogb"}])
        plan = plan_of_schema(schema)
    elif ogb is not None:
        _refuse("--ogb", [name for name in flags if name != "undirected"])
        plan = plan_of_ogb(ogb, undirected=undirected, split=ogb_split)
    elif edges:
        plan = plan_of_flags(flags)
    else:
        raise ValueError("[import] Expected --edges, --schema or --ogb, got none of them.")
    limit = None if memory is None else parse_size("import", "--memory", memory)

    with _progress() as show:
        report = import_dataset(out, replace(plan, dtype=dtype, memory=limit), show)
    # Warnings wait for the end, so that a failed import prints one message.
    for warning in report.warnings:
        typer.echo(f"warning: {warning}", err=True)
    typer.echo("\n".join(report.lines))


def with_repeated_flags(args: Sequence[str]) -> list[str]:
    """Give each file of a glob that the shell expanded its flag. OUT is never a regular file."""
    spread: list[str] = []
    for arg in args:
        if len(spread) > 1 and spread[-2] in _FILE_FLAGS and os.path.isfile(arg):  # noqa: PTH113
            spread.append(spread[-2])
        spread.append(arg)
    return spread


def _refuse(source: str, names: Sequence[str]) -> None:
    if names:
        flag = f"--{names[0].replace('_', '-')}"
        raise ValueError(f"[import] Expected {source} to say what to read, got {flag} as well.")


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """A status line on a terminal, and in a log a line now and then."""
    from rich.console import Console
    from rich.text import Text

    console, last = Console(stderr=True), time.monotonic()

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            typer.echo(text, err=True)

    if not console.is_terminal:
        yield log
        return
    with console.status("Reading") as status:
        yield lambda text: status.update(Text(text))
