"""Checkpoints in one process."""

import hashlib
import json
import shutil
import tracemalloc
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from checkpoint_support import X, contents, dataset_with, names, rows_of, use_small_blocks
from gpu_support import late
from numpy.testing import assert_array_equal

import hopstore as hs
from hopstore.io import ids as stored_ids
from hopstore.io import npy
from hopstore.io.writer import write_dataset
from hopstore.nn import Embedding
from hopstore.pyg import NeighborLoader
from hopstore.table import ScatterWatch

FORMAT_V1 = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1"


def test_any_bits_of_any_dtype_and_shape_come_back(tmp_path, table_backend, monkeypatch):
    use_small_blocks(monkeypatch)
    rng, given = np.random.default_rng(0), {}
    shapes = [(11,), (11, 3), (5, 2, 7)]
    for i, dtype in enumerate(npy.DESCRIPTORS):
        shape = shapes[i % 3]
        bits = rng.integers(2 if dtype == "bool" else 256, size=(*shape, npy.item_size(dtype)))
        kind = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
        given[dtype] = bits.astype("u1").view(kind).reshape(shape)
    hs.save_checkpoint(tmp_path / "c", {name: table_backend.table(x) for name, x in given.items()})

    tables = {name: table_backend.table(np.zeros_like(x)) for name, x in given.items()}
    checkpoint = hs.load_checkpoint(tmp_path / "c", tables)

    for name, x in given.items():
        assert rows_of(tables[name]).tobytes() == x.tobytes()
        assert rows_of(checkpoint.table(name)).tobytes() == x.tobytes()
        assert (checkpoint.tables[name].shape, checkpoint.tables[name].dtype) == (x.shape, name)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rmsprop", "adam"])
def test_training_goes_on_as_if_unbroken(tmp_path, device, optimizer):
    def train(embedding, ids):
        embedding(torch.tensor(ids, device=device)).square().sum().backward()
        embedding.step()

    first, second = (Embedding(10, 4, optimizer, device=device, seed=seed) for seed in (0, 1))
    train(first, [1, 1, 4])
    first.save(tmp_path / "c")
    second(torch.tensor([7], device=device)).sum().backward()  # The load drops this.
    second.load(tmp_path / "c")

    for each in (first, second):
        train(each, [4, 5])
    assert contents(second) == contents(first)


@pytest.mark.gpu
def test_work_that_is_still_on_the_stream_comes_first(tmp_path, side_stream):
    table = hs.Table.zeros(X.shape, device="cuda")
    table.local().copy_(late(X)[0])
    hs.save_checkpoint(tmp_path / "c", {"t": table})
    table.local().copy_(late(-X)[0])
    hs.load_checkpoint(tmp_path / "c", {"t": table})
    assert_array_equal(rows_of(table), X)


def test_names_are_any_strings_and_some_may_be_left_out(tmp_path):
    odd = ["", "../a/b", "x" * 300, "\0\n\udc80é", "manifest_crc32"]
    tables = {name: hs.Table.from_array(X + i) for i, name in enumerate(odd)}
    hs.save_checkpoint(tmp_path / "c", tables)
    table = hs.Table.zeros(X.shape)

    checkpoint = hs.load_checkpoint(tmp_path / "c", {odd[3]: table})

    assert_array_equal(rows_of(table), X + 3)
    assert (set(checkpoint.tables), names(tmp_path)) == (set(odd), ["c"])


def test_empty_strided_and_disk_tables_are_saved(tmp_path):
    write_dataset(tmp_path / "d", hs.Graph.from_edges([0], [9]), x=X)
    tables = {
        "no rows": hs.Table.zeros((0, 4)),
        "no columns": hs.Table.zeros((4, 0)),
        "strided": hs.Table.from_array(X[::-1, ::2], copy=False),
        "disk": hs.open(tmp_path / "d", cache="1MiB").x,
    }
    hs.save_checkpoint(tmp_path / "c", tables)
    loaded = {name: hs.Table.zeros(table.shape) for name, table in tables.items()}
    loaded["strided"] = hs.Table.zeros(X.shape).view(columns=slice(1, 3))

    checkpoint = hs.load_checkpoint(tmp_path / "c", loaded)

    for name, table in tables.items():
        assert_array_equal(rows_of(loaded[name]), rows_of(table), strict=True)
        assert_array_equal(rows_of(checkpoint.table(name)), rows_of(table), strict=True)


def test_arrays_and_meta_come_back(tmp_path):
    arrays = {
        "scalar": np.array(3),
        "empty": np.zeros((0, 3), np.float16),
        "fortran": np.asfortranarray(X),
        "bfloat16": X.astype(ml_dtypes.bfloat16),
        "mask": X > 7,
    }
    meta = {"epoch": 3, "state": 2**100, "loss": [0.1, float("inf"), None], "manifest_crc32": ""}
    hs.save_checkpoint(tmp_path / "c", {}, arrays={**arrays, "swapped": X.astype(">f4")}, meta=meta)

    checkpoint = hs.open_checkpoint(tmp_path / "c")

    assert checkpoint.meta == meta
    assert list(checkpoint.arrays) == [*arrays, "swapped"]
    for name, array in {**arrays, "swapped": X}.items():
        assert_array_equal(checkpoint.arrays[name], array, strict=True)
        assert checkpoint.arrays[name].flags.writeable


def test_a_mapped_table_is_read_only_and_outlives_the_checkpoint(tmp_path):
    embedding = Embedding(10, 4)
    embedding.save(tmp_path / "c")
    checkpoint = hs.open_checkpoint(tmp_path / "c")
    Embedding(3, 2).save(tmp_path / "c")

    table = checkpoint.table("embedding")
    del checkpoint
    shutil.rmtree(tmp_path / "c")

    assert_array_equal(rows_of(table), rows_of(embedding.weight))
    assert not table.local().flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        table[0] = X[0]


def test_a_table_takes_an_embeddings_weights_and_its_watchers_notice(tmp_path):
    embedding, table = Embedding(10, 4), hs.Table.zeros((10, 4))
    embedding.save(tmp_path / "c")
    watch, version = ScatterWatch(table), table.core.version

    hs.load_checkpoint(tmp_path / "c", {"embedding": table})

    assert_array_equal(rows_of(table), rows_of(embedding.weight))
    assert watch.count == 1
    assert table.core.version != version


def test_memory_does_not_grow_with_the_table(tmp_path):
    hs.set_num_threads(2)
    table = hs.Table.zeros((1 << 16, 128))
    save, load = hs.save_checkpoint, hs.load_checkpoint
    tracemalloc.start()
    try:
        save(tmp_path / "c", {"t": table})
        load(tmp_path / "c", {"t": table}).table("t")
        assert tracemalloc.get_traced_memory()[1] < table.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("saved", "loaded", "is_same"),
    [
        (None, list(range(10)), True),
        (np.arange(5, 15), np.arange(5, 15, dtype=np.uint64), True),
        ([*"abcdefghi", ""], [*"abcdefghi", ""], True),
        (None, [1, 0, *range(2, 10)], False),
        (None, [str(i) for i in range(10)], False),
        ([-1, *range(9)], [2**64 - 1, *range(9)], False),
        (["ab", "c", *"01234567"], ["a", "bc", *"01234567"], False),
    ],
)
def test_ids_are_compared_by_value_and_order(tmp_path, monkeypatch, saved, loaded, is_same):
    first, second = Embedding(10, 4), Embedding(10, 4)
    first.save(tmp_path / "c", dataset_with(tmp_path / "saved", saved))
    monkeypatch.setattr(stored_ids, "_BATCH", 3)
    dataset, before = dataset_with(tmp_path / "loaded", loaded), contents(second)

    if is_same:
        second.load(tmp_path / "c", dataset["node"])
        hs.open_checkpoint(tmp_path / "c").table("embedding", dataset)
    else:
        with pytest.raises(ValueError, match="node ids that 'embedding' was saved with"):
            second.load(tmp_path / "c", dataset)
        with pytest.raises(ValueError, match="node ids that 'embedding' was saved with"):
            hs.open_checkpoint(tmp_path / "c").table("embedding", dataset)
    assert contents(second) == (contents(first) if is_same else before)


def test_the_files_are_as_documented(tmp_path, monkeypatch):
    use_small_blocks(monkeypatch)
    tables = {name: hs.Table.from_array(X) for name in ("integers", "strings")}
    ids = {
        "integers": dataset_with(tmp_path / "i", None),
        "strings": dataset_with(tmp_path / "s", list("abcdefghié")),
    }
    hs.save_checkpoint(tmp_path / "c", tables, ids=ids)

    saved = json.loads((tmp_path / "c" / "checkpoint.json").read_text())["tables"]
    weight = saved["strings"]["files"]["weight"]
    assert_array_equal(np.load(tmp_path / "c" / weight["file"]), X, strict=True)
    assert weight["crc32s"] == [f"{zlib.crc32(X[i : i + 3]):08x}" for i in range(0, 10, 3)]
    sha = hashlib.sha256
    assert saved["integers"]["ids"] == sha(np.arange(10).tobytes() + b"+").hexdigest()
    parts = sha(np.array([1] * 9 + [2])).digest() + sha("abcdefghié".encode()).digest()
    assert saved["strings"]["ids"] == sha(parts).hexdigest()


def test_format_version_1_still_loads(tmp_path):
    embedding, counts = Embedding(10, 4, "adagrad"), hs.Table.zeros(10, "int16")
    ids = {"user": dataset_with(tmp_path / "d", list("abcdefghij"))}

    checkpoint = hs.load_checkpoint(FORMAT_V1, {"user": embedding, "counts": counts}, ids=ids)

    assert contents(embedding) == {"weight": X.tobytes(), "state_sum": (X * X).tobytes()}
    assert rows_of(counts).tolist() == list(range(10))
    assert (checkpoint.meta, checkpoint.arrays) == ({"epoch": 3}, {"scale": 0.5})
    assert checkpoint.tables["user"].optimizer == "adagrad"


def test_a_loader_reads_a_mapped_table_and_notices_a_load(tmp_path):
    hs.save_checkpoint(tmp_path / "c", {"t": hs.Table.from_array(X)})
    dataset = dataset_with(tmp_path / "d", None)
    dataset.x = hs.open_checkpoint(tmp_path / "c").table("t")
    assert_array_equal(next(iter(NeighborLoader(dataset, [0], batch_size=10))).x, X)

    dataset.x = hs.Table.zeros(X.shape)
    batches = iter(NeighborLoader(dataset, [0], batch_size=2))
    next(batches)
    hs.load_checkpoint(tmp_path / "c", {"t": dataset.x})
    assert_array_equal(torch.cat([batch.x for batch in batches]), X[2:])
