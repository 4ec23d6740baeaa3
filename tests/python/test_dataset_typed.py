"""Opening datasets with types, weights and times, and keeping their tables on disk."""

import os
import pickle
import warnings
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from dataset_support import require
from stored_support import FOLLOWS, FORMAT_V1_TYPED, RATES, everything

import hopstore as hs
from hopstore.io import sets
from hopstore.io.verify import find_damage
from hopstore.io.writer import EdgeArrays, NodeArrays, write_types

require("pyarrow")


def test_a_typed_dataset_of_format_version_1_opens_whole():
    ds = hs.open(FORMAT_V1_TYPED)
    user, item, rates = ds["user"], ds["item"], ds[RATES]

    assert (ds.node_types, ds.edge_types) == (["user", "item"], [RATES, FOLLOWS])
    assert (ds.num_nodes, ds.num_edges, ds.time_unit, ds.is_typed) == (5, 6, "s", True)
    assert (user.num_nodes, user.ids.tolist(), user.rows("cy")) == (3, ["ada", "bo", "cy"], 2)
    assert (user.x.dtype, user.x[:].tolist()) == ("float16", [[0.5, 1], [2, 3], [4, -5]])
    assert (user.y[:].tolist(), user.classes, user.split) == ([1, -1, 0], ["new", "old"], {})
    assert user.time[:].tolist() == [3, 1, 2]
    np.testing.assert_array_equal(item.y[:], np.float32([[1.5, 2], [np.nan] * 2]), strict=True)
    assert {k: v.tolist() for k, v in item.split.items()} == {"train": [0], "val": [], "test": [1]}
    assert (item.x, item.time, item.classes, item.ids.tolist()) == (None, None, None, [0, 1])
    assert rates.graph.to_edges().tolist() == [[2, 0, 1, 0], [0, 1, 0, 0]]
    assert (rates.num_edges, rates.graph.num_sources, rates.graph.num_nodes) == (4, 3, 2)
    assert rates.time[:].tolist() == [86400, 15, 10, 20]
    assert rates.graph.times[:].tolist() == [10, 20, 86400, 15]
    assert rates.weight[:].tolist() == [1, 2.5, 0, 0.5]
    assert rates.edge_attr[:].tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert ds[FOLLOWS].weight[:].tolist() == [0.1, 7]
    assert (ds[FOLLOWS].time, ds[FOLLOWS].edge_attr) == (None, None)
    assert find_damage(FORMAT_V1_TYPED) == []


def test_types_are_found_by_name_or_listed():
    ds = hs.open(FORMAT_V1_TYPED)

    assert ds["rates"] is ds["user", "item"] is ds["user", "rates", "item"]
    assert "rates" in ds and "film" not in ds
    assert "'user', 'follows', 'user'" in repr(ds)
    assert repr(ds["follows"]) == f"EdgeSet({FOLLOWS}, num_edges=2, weight=float64[2])"
    for key in ("film", ("item", "rates", "user"), 0, None, (), [[]]):
        with pytest.raises(KeyError, match=r"node types \['user', 'item'\] or .*'follows'"):
            ds[key]
    for name in ("x", "y", "split", "classes", "ids", "rows", "node_time"):
        with pytest.raises(AttributeError, match=r"Pick one, as in ds\['user'\]\."):
            getattr(ds, name)
    for name in ("graph", "weight", "time", "edge_attr"):
        with pytest.raises(ValueError, match=rf"ds\['user', 'rates', 'item'\]\.{name}"):
            getattr(ds, name)


def test_hundreds_of_types_open(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    graph = hs.Graph.from_edges([0], [1])
    nodes = [NodeArrays(f"n{i}", 2, x=np.full((2, 1), i)) for i in range(200)]
    edges = [EdgeArrays((f"n{i}", "to", f"n{i // 2}"), graph) for i in range(200)]
    write_types(tmp_path / "d.hop", nodes, edges)
    ds = hs.open(tmp_path / "d.hop")

    assert (ds.num_nodes, ds.num_edges, ds["n199"].x[1].tolist()) == (400, 200, [199])
    with pytest.raises(KeyError, match=r"may be any of .* and 180 more"):
        ds["to"]


def shared_mappings():
    return Path("/proc/self/maps").read_text().count("memfd:")


def test_a_stored_graph_samples_as_the_one_that_was_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "_CHUNK", 16)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        (src, dst), time = rng.integers(20, size=(2, 150)), rng.integers(9, size=150)
        weight = rng.integers(3, size=150).astype(np.float32 if seed % 2 else np.float64)
        if seed == 0:  # Stored by id.
            dst, time = np.sort(dst), np.sort(time)
        graph = hs.Graph.from_edges(src, dst, 20, weight=weight, time=time)
        hs.save(graph, tmp_path / "d.hop", time_unit="ms", node_time=np.arange(20))

        before = shared_mappings()
        ds, seeds = hs.open(tmp_path / "d.hop"), np.arange(20)
        assert "weight=" in repr(ds) and repr(ds.graph) == repr(graph)
        ds.graph.sample(seeds, [2], seed_time=seeds)
        assert shared_mappings() <= before

        for own in (pickle.loads(pickle.dumps(ds)), ds, None):
            own = own or pickle.loads(pickle.dumps(ds))  # Now with what `ds` has derived.
            for options in ({"weighted": True}, {"seed_time": seeds // 2}):
                made, wanted = (g.sample(seeds, [3, 2], **options) for g in (own.graph, graph))
                np.testing.assert_equal(vars(made), vars(wanted))
            np.testing.assert_array_equal(own.weight[:], weight, strict=True)
            np.testing.assert_array_equal(own.time[:], time, strict=True)
            assert (own.time_unit, own.node_time[:].tolist()) == ("ms", list(range(20)))
            with pytest.raises(ValueError, match="writable"):
                own.weight[0] = 1
        with pytest.raises(ValueError, match="Add the times first"):
            ds.graph.with_times(time)
        assert ds.graph.with_weights(np.ones(150)).weights[:].tolist() == [1] * 150


def test_all_types_pickle_as_handles():
    for cache in (None, "1MiB"):
        ds = hs.open(FORMAT_V1_TYPED, cache=cache)
        wanted = everything(ds)
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # A copy would warn.
            for dumps in (pickle.dumps, ForkingPickler.dumps):
                np.testing.assert_equal(everything(pickle.loads(dumps(ds))), wanted)


def test_one_budget_covers_all_features(tmp_path):
    x = np.arange(1 << 17, dtype=np.float32).reshape(-1, 64)
    graph = hs.Graph.from_edges(np.arange(len(x)), np.arange(len(x)))
    nodes = [NodeArrays(name, len(x), x=x, y=x) for name in "ab"]
    write_types(tmp_path / "d.hop", nodes, [EdgeArrays(("a", "to", "b"), graph, x)])

    for cache, budget in (("256KiB", 1 << 18), (0, 0)):
        ds = hs.open(tmp_path / "d.hop", cache=cache)
        tables = ds["a"].x, ds["b"].x, ds["to"].edge_attr
        for table in tables:
            np.testing.assert_array_equal(table[:], x)
        assert budget / 2 <= sum(table.cache_stats.nbytes for table in tables) <= budget
        assert ds["a"].y.cache_stats is None
    for cache in ("lots", -1, 1.5, True):
        with pytest.raises((ValueError, TypeError), match=r"\[open\] Expected cache to be a size"):
            hs.open(tmp_path / "d.hop", cache=cache)


def test_dates_are_refused_with_the_way_to_integers():
    dates = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")
    graph = hs.Graph.from_edges([0, 1], [1, 0])
    for call in (
        lambda: hs.Graph.from_edges([0, 1], [1, 0], time=dates),
        lambda: hs.Graph.from_csc([0, 1, 2], [1, 0], time=dates.tolist()),
        lambda: graph.with_source_times(dates - dates[0]),
        lambda: graph.with_times([1, 2]).sample([0, 1], [1], seed_time=dates),
    ):
        with pytest.raises(TypeError, match=r"time to hold integer times, got .*astype\('int64'\)"):
            call()
