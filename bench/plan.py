"""Who is measured at what, and the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workload import GATHERED_ROWS

# Page faults dominate the peers' gathers. These settings keep their memory and give it huge pages.
TUNED = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:"
    "glibc.malloc.trim_threshold=17179869184",
}

# A worker process: the library that it runs, and its environment variables.
WORKERS: dict[str, tuple[str, dict[str, str]]] = {
    "hopstore": ("hopstore", {}),
    "small pages": ("hopstore", {"HOPSTORE_HUGE_PAGES": "0"}),
    "larger": ("hopstore", {"HOPSTORE_BENCH_PART": "larger"}),
    "disk": ("disk", {}),
    "disk, buffered": ("disk", {"HOPSTORE_DIRECT_IO": "0"}),
    "pyg": ("pyg", {}),
    "pyg tuned": ("pyg", TUNED),
    "dgl": ("dgl", {}),
    "dgl tuned": ("dgl", TUNED),
}


@dataclass
class Entry:
    worker: str
    case: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass
class Ratio:
    """How many times faster `ours` is than the best of `peers`."""

    ours: str
    peers: list[str]
    target: float | None = None
    time: str | None = None  # A figure that is a time, to compare instead of the section's own.


@dataclass
class Section:
    title: str
    unit: str
    is_rate: bool  # Otherwise it is a time.
    rounds: int
    entries: dict[str, Entry]
    ratios: list[Ratio]
    warm_up: bool = True
    limits: dict[str, float] = field(default_factory=dict)  # Times that entries must stay under.


_PYG_LOADERS = {"PyG, 0 workers": 0, "PyG, 2 workers": 2}


def _way(title: str, way: str, target: float, variants: Sequence[str] = ()) -> Section:
    """Return the section for a way of sampling that pyg-lib has too."""
    typed = way == "typed"
    case, arguments = ("sample_typed", {}) if typed else ("sample", {"way": way})
    return Section(
        f"{title}, 1 thread",
        "M edges/s",
        is_rate=True,
        rounds=7,
        entries={
            "hopstore": Entry("hopstore", case if typed else "sample_by", arguments),
            **{
                f"hopstore, {v}": Entry("hopstore", "sample_by", {"way": f"{way}, {v}"})
                for v in variants
            },
            "pyg-lib": Entry("pyg", case, arguments),
            "pyg-lib, tuned": Entry("pyg tuned", case, arguments),
        },
        ratios=[
            Ratio("hopstore", ["pyg-lib"], target),
            *(Ratio(f"hopstore, {v}", ["pyg-lib"], target) for v in variants),
            Ratio("hopstore", ["pyg-lib, tuned"]),
        ],
    )


def _cold_gather(count: int) -> Section:
    """Return the section for a gather of `count` rows that only the disk has."""
    size = {"count": count}
    tuned = {
        "memmap, sorted ids": Entry("disk", "memmap", {**size, "sort": True}),
        "memmap, sorted ids, MADV_RANDOM": Entry(
            "disk", "memmap", {**size, "sort": True, "random": True}
        ),
    }
    return Section(
        f"Gather of {count:,} random 400-byte rows from disk, with cold caches, 2 cores",
        "ms",
        is_rate=False,
        rounds=7,
        entries={
            "hopstore": Entry("disk", "gather", {**size, "threads": 2}),
            "hopstore, 1 thread": Entry("disk", "gather", {**size, "threads": 1}),
            "hopstore, no direct reads": Entry("disk, buffered", "gather", {**size, "threads": 2}),
            "memmap": Entry("disk", "memmap", size),
            **tuned,
        },
        ratios=[
            Ratio("hopstore", ["memmap"], 3),
            Ratio("hopstore", list(tuned)),
            Ratio("hopstore, 1 thread", ["memmap"]),
            Ratio("hopstore, no direct reads", ["memmap"]),
        ],
    )


def _width(row_bytes: int) -> Section:
    size = {"row_bytes": row_bytes}
    return Section(
        f"Gather of {row_bytes}-byte rows, 1 thread",
        "GB/s",
        is_rate=True,
        rounds=9,
        entries={
            "hopstore": Entry("hopstore", "gather", {"threads": 1, **size}),
            "memcpy": Entry("hopstore", "memcpy", size),
            "NumPy, reused output": Entry("hopstore", "numpy_take", {"reuse": True, **size}),
            "torch, tuned": Entry("pyg tuned", "gather", size),
        },
        ratios=[
            Ratio("hopstore", ["memcpy"], 0.7 if row_bytes >= 400 else None),
            Ratio("hopstore", ["torch, tuned"], 1),
            Ratio("hopstore", ["NumPy, reused output"], 1),
        ],
    )


def _embedding(peer: str, worker: str, target: float | None) -> Section:
    """Each contender takes 8 GB, so a section has two."""
    return Section(
        "Look-up, backward and Adam's step for 500,000 ids of a 5M x 128 embedding, 2 cores",
        "ms",
        is_rate=False,
        rounds=7,
        entries={"hopstore": Entry("hopstore", "embedding"), peer: Entry(worker, "embedding")},
        ratios=[Ratio("hopstore", [peer], target)],
    )


def _step(peers: dict[str, tuple[str, float | None]]) -> Section:
    """Memory allows no more peers at a time. Each has its worker, and a target."""
    return Section(
        "A training step of GraphSAGE, with its batch, 2 cores",
        "s",
        is_rate=False,
        rounds=3,
        entries={
            "hopstore": Entry("hopstore", "step", {"fuse": "mean"}),
            "hopstore, not fused": Entry("hopstore", "step", {"fuse": None}),
            **{name: Entry(worker, "step") for name, (worker, _) in peers.items()},
        },
        ratios=[Ratio("hopstore", [name], target) for name, (_, target) in peers.items()],
    )


SECTIONS = {
    "step-pyg": _step({"PyG": ("pyg", 8), "PyG, tuned": ("pyg tuned", 2.5)}),
    "step-dgl": _step({"DGL": ("dgl", None), "DGL, tuned": ("dgl tuned", 1.25)}),
    "embedding": _embedding("torch", "pyg", 3),
    "embedding-tuned": _embedding("torch, tuned", "pyg tuned", None),
    "sample": Section(
        "Sampling with relabelling, 1 thread unless noted",
        "M edges/s",
        is_rate=True,
        rounds=21,
        entries={
            "hopstore": Entry("hopstore", "sample", {"threads": 1}),
            "hopstore, 2 threads": Entry("hopstore", "sample", {"threads": 2}),
            "hopstore, shuffled edges": Entry(
                "hopstore", "sample", {"threads": 1, "graph": "shuffled"}
            ),
            "hopstore, stored dataset": Entry(
                "hopstore", "sample", {"threads": 1, "graph": "stored"}
            ),
            "hopstore, no huge pages": Entry("small pages", "sample", {"threads": 1}),
            "DGL fused": Entry("dgl", "sample"),
            "DGL fused, tuned": Entry("dgl tuned", "sample"),
            "pyg-lib": Entry("pyg", "sample"),
            "pyg-lib, tuned": Entry("pyg tuned", "sample"),
        },
        ratios=[
            Ratio("hopstore", ["DGL fused"], 7),
            Ratio("hopstore", ["pyg-lib"], 10),
            Ratio("hopstore, shuffled edges", ["DGL fused"], 4),
            Ratio("hopstore, 2 threads", ["hopstore"], 1.6),
            Ratio("hopstore", ["DGL fused, tuned"]),
            Ratio("hopstore", ["pyg-lib, tuned"]),
            Ratio("hopstore, no huge pages", ["DGL fused"]),
        ],
    ),
    "padded": Section(
        "Sampling beside ten times as many unreachable nodes and edges, 1 thread",
        "M edges/s",
        is_rate=True,
        rounds=9,
        entries={
            "plain graph": Entry("hopstore", "sample", {"threads": 1}),
            "padded graph": Entry("hopstore", "sample", {"threads": 1, "graph": "padded"}),
        },
        ratios=[Ratio("padded graph", ["plain graph"], 1 / 1.5)],
    ),
    "larger": Section(
        "Sampling a graph of four times the size, 1 thread",
        "M edges/s",
        is_rate=True,
        rounds=15,
        entries={
            "plain graph": Entry("hopstore", "sample", {"threads": 1}),
            "larger graph": Entry("larger", "sample", {"threads": 1}),
        },
        ratios=[Ratio("larger graph", ["plain graph"], 1 / 1.5)],
    ),
    "weighted": _way("Sampling by weight", "weighted", 20),
    "time": _way("Sampling by time", "time", 6, ["unsorted edges"]),
    "disjoint": _way("Disjoint sampling", "disjoint", 6),
    "typed": _way("Sampling four edge types", "typed", 6),
    "weighted-cost": Section(
        "Weighted beside uniform sampling, 1 thread",
        "M edges/s",
        is_rate=True,
        rounds=15,
        entries={
            way: Entry("hopstore", "sample_by", {"way": way})
            for way in ("uniform", "weighted", "weighted, half zero")
        },
        ratios=[
            Ratio("weighted", ["uniform"], 1 / 3, time="ms"),
            Ratio("weighted, half zero", ["uniform"], 1 / 3, time="ms"),
        ],
    ),
    "gather": Section(
        "Gather of 400-byte rows, 1 thread unless noted",
        "GB/s",
        is_rate=True,
        rounds=15,
        entries={
            "hopstore": Entry("hopstore", "gather", {"threads": 1}),
            "hopstore, 2 threads": Entry("hopstore", "gather", {"threads": 2}),
            "hopstore, no huge pages": Entry("small pages", "gather", {"threads": 1}),
            "memcpy": Entry("hopstore", "memcpy"),
            "NumPy": Entry("hopstore", "numpy_take", {"reuse": False}),
            "NumPy, reused output": Entry("hopstore", "numpy_take", {"reuse": True}),
            "torch": Entry("pyg", "gather"),
            "torch, tuned": Entry("pyg tuned", "gather"),
        },
        ratios=[
            Ratio("hopstore", ["memcpy"], 0.7),
            Ratio("hopstore", ["torch, tuned"], 1),
            Ratio("hopstore", ["NumPy", "NumPy, reused output"], 1),
            Ratio("hopstore, no huge pages", ["memcpy"]),
        ],
    ),
    **{f"gather-{size}": _width(size) for size in (64, 128, 256, 1024, 4096)},
    "disk": _cold_gather(GATHERED_ROWS),
    "disk-small": _cold_gather(4000),
    "disk-hits": Section(
        "Rows of sampled batches that a cache of a tenth of the table has",
        "%",
        is_rate=True,
        rounds=9,
        entries={
            "hopstore": Entry("disk", "hit_rate"),
            "as many rows, chosen ahead by degree": Entry("disk", "fixed_hit_rate"),
        },
        ratios=[],
    ),
    "load-pyg": Section(
        "Whole batches with x and y against PyG, 2 cores",
        "ms a batch",
        is_rate=False,
        rounds=3,
        entries={
            "hopstore": Entry("hopstore", "load"),
            **{name: Entry("pyg", "load", {"workers": n}) for name, n in _PYG_LOADERS.items()},
            **{
                f"{name}, tuned": Entry("pyg tuned", "load", {"workers": n})
                for name, n in _PYG_LOADERS.items()
            },
        },
        ratios=[
            Ratio("hopstore", list(_PYG_LOADERS), 8),
            Ratio("hopstore", [f"{name}, tuned" for name in _PYG_LOADERS], 8),
        ],
    ),
    "serve": Section(
        "One batch of 32 seeds with x and y, from Python, 2 cores",
        "ms",
        is_rate=False,
        rounds=9,
        entries={
            "hopstore": Entry("hopstore", "serve"),
            "PyG": Entry("pyg", "serve"),
            "PyG, tuned": Entry("pyg tuned", "serve"),
        },
        ratios=[Ratio("hopstore", ["PyG"], 5), Ratio("hopstore", ["PyG, tuned"])],
    ),
    "load-links": Section(
        "Whole link batches with x and y against PyG, 2 cores",
        "ms a batch",
        is_rate=False,
        rounds=3,
        entries={
            "hopstore": Entry("hopstore", "load_links"),
            **{
                name: Entry("pyg", "load_links", {"workers": n}) for name, n in _PYG_LOADERS.items()
            },
        },
        ratios=[Ratio("hopstore", list(_PYG_LOADERS), 5)],
    ),
    "load-dgl": Section(
        "Whole batches with x and y against DGL, 2 cores",
        "ms a batch",
        is_rate=False,
        rounds=3,
        entries={
            "hopstore": Entry("hopstore", "load"),
            "hopstore, stored dataset": Entry("hopstore", "load", {"stored": True}),
            "hopstore, no huge pages": Entry("small pages", "load"),
            "DGL": Entry("dgl", "load"),
            "DGL, tuned": Entry("dgl tuned", "load"),
        },
        ratios=[
            Ratio("hopstore", ["DGL, tuned"], 2.5),
            Ratio("hopstore, stored dataset", ["DGL, tuned"]),
            Ratio("hopstore, no huge pages", ["DGL, tuned"]),
            Ratio("hopstore", ["DGL"]),
        ],
    ),
    "build": Section(
        "Shuffled int64 edge list to CSC, 2 cores",
        "s",
        is_rate=False,
        rounds=3,
        warm_up=False,
        entries={"hopstore": Entry("hopstore", "build"), "PyG": Entry("pyg", "build")},
        ratios=[Ratio("hopstore", ["PyG"], 3)],
    ),
    "start": Section(
        "Starting, in a new interpreter",
        "s",
        is_rate=False,
        rounds=9,
        entries={
            "`import hopstore`": Entry(
                "hopstore", "start", {"setup": "pass", "timed": "import hopstore"}
            ),
            "`import numpy`, which the first array costs": Entry(
                "hopstore", "start", {"setup": "pass", "timed": "import numpy"}
            ),
            "the first `hs.open`": Entry(
                "hopstore",
                "start",
                {"setup": "import hopstore", "timed": "hopstore.open(sys.argv[1])"},
            ),
        },
        ratios=[],
    ),
}
