"""Makes a plan from the raw folder of an Open Graph Benchmark dataset."""

from pathlib import Path

from hopstore.io.importing.plan import Plan


def plan_of_ogb(folder: Path, *, undirected: bool, split: str | None) -> Plan:
    raise NotImplementedError
