"""Builds a stored dataset by a plan, reading each file once and in bounded memory."""

import itertools
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from hopstore._sizes import show_size
from hopstore.io.draft import drafting
from hopstore.io.importing.edges import EdgeImport
from hopstore.io.importing.nodes import NodeImport
from hopstore.io.importing.numbers import DTYPES
from hopstore.io.importing.plan import Plan, TimeColumn
from hopstore.io.importing.report import Report
from hopstore.io.importing.times import UNITS, Clock
from hopstore.io.importing.workshop import RESERVED_BYTES, MisjudgedError, Workshop, default_memory
from hopstore.io.manifest import SPLITS, Manifest
from hopstore.io.sheets.sheet import MAX_NODES
from hopstore.io.sheets.stored import scratch_in

_LEAST_MEMORY = 1 << 20


def import_dataset(
    out: str | os.PathLike[str], plan: Plan, progress: Callable[[str], None] = lambda _: None
) -> Report:
    """Write `out`, whole or not at all, and return the account of it."""
    _check(plan)
    memory = default_memory() if plan.memory is None else plan.memory
    misjudged: set[str] = set()
    while True:
        report = Report(progress)
        try:
            with drafting(out) as draft, scratch_in(draft.folder), ExitStack() as stack:
                shop = Workshop(draft, report, memory, stack, misjudged)
                manifest = _import(plan, shop)
                progress(f"Writing {out}")
                draft.finish(manifest)
        except MisjudgedError as error:
            if not _can_be_read_again(plan):
                raise
            misjudged.add(error.subject)
            continue
        if plan.memory is not None and plan.memory < RESERVED_BYTES:
            report.warn(
                f"--memory is below {show_size(RESERVED_BYTES)}, which Python and the readers may "
                "take by themselves."
            )
        if shop.allowance.was_exceeded:
            report.warn(
                f"The ids outgrew their share of {show_size(memory)} and were kept in files, which "
                "is slow once those do not fit the page cache. --memory gives them more."
            )
        report.lines.append(f"Wrote {out}: {_contents(manifest)}")
        return report


def _import(plan: Plan, shop: Workshop) -> Manifest:
    clocks: list[Clock] = []

    def clock(column: TimeColumn | None, owner: str) -> Clock | None:
        if column is None:
            return None
        clocks.append(Clock(column, owner, is_fractional=owner in shop.misjudged))
        return clocks[-1]

    # Making these opens each role's first file, so a wrong path fails before any is read.
    nodes = [
        NodeImport(
            each, shop, owner=f"nodes{i}", clock=clock(each.time, f"nodes{i}"), dtype=plan.dtype
        )
        for i, each in enumerate(plan.nodes)
    ]
    numberings = {each.plan.name: each.numbering for each in nodes}
    names, edges = (f"edges{i}" for i in itertools.count()), []
    for each in plan.edges:
        owners = list(itertools.islice(names, 2 if each.reverse else 1))
        edges.append(
            EdgeImport(
                each,
                shop,
                owners=owners,
                numberings=numberings,
                clock=clock(each.time, owners[0]),
                dtype=plan.dtype,
                is_alone=len(plan.edges) == 1,
            )
        )

    for node_type in nodes:
        touching = [each for each in edges if node_type.plan.name in each.plan.type[::2]]
        node_type.read(partial(_is_mentioned, touching))
    for edge_type in edges:
        edge_type.declare()
    for node_type in nodes:
        node_type.require_matrix_order()
    for edge_type in edges:
        edge_type.read()
        for node_type in nodes:
            node_type.note_edges(edge_type.path)
    for node_type in nodes:
        node_type.read_rest()
        node_type.require_backing(
            sum(each.count for each in edges if node_type.plan.name in each.plan.type[::2])
        )
    unit = _time_unit([each for each in clocks if each.place])
    node_types = [each.write("nodes" if len(nodes) == 1 else each.plan.name) for each in nodes]
    return Manifest(node_types, [kind for each in edges for kind in each.write()], unit)


def _is_mentioned(edges: list[EdgeImport], value: str) -> bool:
    return any(each.parts.first and each.parts.first.mentions(value) for each in edges)


def _time_unit(clocks: list[Clock]) -> str | None:
    plain = [each for each in clocks if not each.is_microseconds]
    if 0 < len(plain) < len(clocks):
        other = next(each for each in clocks if each.is_microseconds)
        raise ValueError(
            f"[import] {plain[0].place}: Expected times that compare with the microseconds of "
            f"{other.place}, got integers of no known unit. Say what they count with time-unit."
        )
    return "us" if len(plain) < len(clocks) else None


def _can_be_read_again(plan: Plan) -> bool:
    paths = [each for files in plan.all_files() for each in files.sources if isinstance(each, Path)]
    return all(path.is_file() or not path.exists() for path in paths)


def _check(plan: Plan) -> None:
    def require(holds: object, expected: str, got: object) -> None:
        if not holds:
            raise ValueError(f"[import] Expected {expected}, got {got}.")

    require(plan.dtype in (None, *DTYPES), f"--dtype to be in {DTYPES}", repr(plan.dtype))
    memory = _LEAST_MEMORY if plan.memory is None else plan.memory
    require(memory >= _LEAST_MEMORY, "--memory to be 1 MiB or more", f"{memory} bytes")
    require(plan.edges, "at least one edge type", "none")
    for time in filter(None, [n.time for n in plan.nodes] + [e.time for e in plan.edges]):
        require(time.unit in (None, *UNITS), f"--time-unit to be in {UNITS}", repr(time.unit))
    for nodes in plan.nodes:
        of_files = {"--id": nodes.id, "--label": nodes.label, "--targets": nodes.targets}
        of_files["--node-time"] = nodes.time.column if nodes.time else None
        of_files["--feature-columns"] = None if nodes.features else nodes.feature_columns
        for flag, column in of_files.items():
            require(column is None or nodes.files, f"--nodes along with {flag}", "no node file")
        require(
            nodes.features_id is None or nodes.features, "--features with --features-id", "none"
        )
        require(nodes.label is None or nodes.targets is None, "--label or --targets", "both")
        require(nodes.first_id in (None, 0, 1), "--first-id to be 0 or 1", nodes.first_id)
        count = nodes.count or 0
        require(0 <= count <= MAX_NODES, f"at most {MAX_NODES:,} nodes of a type", f"{count:,}")
    types: Counter[tuple[str, str, str]] = Counter()
    for edges in plan.edges:
        source, _, destination = edges.type
        types.update(
            [edges.type] + [(destination, edges.reverse or "", source)] * bool(edges.reverse)
        )
        if edges.undirected:
            require(not edges.reverse, f"{edges.type} to be undirected or have a reverse", "both")
            expected = "undirected edges within one node type, and reverse between two"
            require(source == destination, expected, edges.type)
    for kind, count in types.items():
        require(count == 1, "each edge type once", f"{kind} {count} times")


def _contents(manifest: Manifest) -> str:
    parts = [
        f"{sum(each.num_nodes for each in manifest.node_types):,} nodes",
        f"{sum(each.num_edges for each in manifest.edge_types):,} edges",
    ]
    for nodes in manifest.node_types:
        own = []
        if x := nodes.arrays.get("x"):
            own.append(f"x {list(x.shape)}" + f" {x.dtype}" * (x.dtype != "float32"))
        if nodes.classes is not None:
            own.append(f"{len(nodes.classes):,} classes")
        if "train" in nodes.arrays:
            own.append("split " + "/".join(str(nodes.arrays[name].shape[0]) for name in SPLITS))
        is_typed = len(manifest.node_types) > 1
        parts += [f"{nodes.name} ({', '.join(own)})"] if own and is_typed else own
    return ", ".join(parts)
