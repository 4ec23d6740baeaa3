"""hs.open(comm=...): one copy of a stored dataset, shared by the ranks."""

import pickle
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from dataset_support import contents, edit_manifest, write_random
from rank_support import CONTEXT, SIZES, run_ranks
from stored_support import FORMAT_V1_TYPED, everything

import hopstore as hs
from hopstore.io import npy
from hopstore.io.writer import write_dataset


def add_edge_attr(path, attr):
    content = npy.header(attr.dtype.name, attr.shape) + attr.tobytes()
    entry = {"file": "edges0.edge_attr.npy", "dtype": attr.dtype.name, "shape": attr.shape}
    (path / entry["file"]).write_bytes(content)
    entry.update(size=len(content), crc32=f"{zlib.crc32(content):08x}")
    edit_manifest(path, lambda m: m["edge_types"][0]["arrays"].update(edge_attr=entry))


def summary(ds):
    sample = ds.graph.sample(np.arange(ds.num_nodes), [3, 2], seed=5)
    tables = ds.x, ds.y, ds.edge_attr, ds.graph.indptr, ds.graph.indices, ds.graph.edge_ids
    return {
        "tables": [None if table is None else table[:] for table in tables],
        "sample": [sample.nodes, sample.edge_index, sample.edge_ids],
        "split": {name: rows.copy() for name, rows in ds.split.items()},
        "ids": [ds.ids.tolist(), ds.rows(ds.ids[::-1])],
        "repr": repr(ds),
    }


def mapped_files(path):
    return set(
        re.findall(rf"{re.escape(str(path))}/\w+\.(\w+)", Path("/proc/self/maps").read_text())
    )


def _open_and_scatter(comm, path, tiny):
    ds = hs.open(path, comm=comm)
    seen = summary(ds)
    assert ds.x.partition == ds.y.partition == ds.graph.partition
    assert ds.graph.partition == tuple(hs._core.even_partition(50, comm.size))
    assert ds.edge_attr.partition == ds.graph.indices.partition
    large = {"x", "y", "edge_attr", "indptr", "indices", "edge_ids"} if comm.size == 1 else set()
    assert mapped_files(path) == {"train", "val", "test", "ids", *large}

    comm.barrier()
    ds.x[49 - comm.rank] = np.full(3, comm.rank, np.float32)
    comm.barrier()
    assert ds.x[49 - np.arange(comm.size)][:, 0].tolist() == list(range(comm.size))
    return seen, summary(hs.open(tiny, comm=comm))


@pytest.mark.parametrize("size", SIZES)
def test_every_rank_sees_the_whole_dataset_and_all_scatters(tmp_path, size):
    path, tiny = tmp_path / "d.hop", tmp_path / "tiny.hop"
    write_random(path)
    add_edge_attr(path, np.arange(800, dtype=np.int16).reshape(400, 2))
    write_dataset(tiny, hs.Graph.from_edges([0], [1]))  # Some ranks own nothing.
    before = contents(path)

    for seen in run_ranks(size, _open_and_scatter, path, tiny):
        np.testing.assert_equal(seen, (summary(hs.open(path)), summary(hs.open(tiny))))
    assert contents(path) == before


def _child(ds, row, pipe):
    ds.y[row] = 7
    pipe.send(summary(ds)["sample"])


def _hand_to_child(comm, path):
    ds = hs.open(path, comm=comm)
    ours, theirs = CONTEXT.Pipe()
    ours.send(ds)  # As a spawned child gets it, without the seconds that starting one takes.
    child = CONTEXT.get_context("fork").Process(
        target=lambda: _child(theirs.recv(), comm.rank, theirs)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    np.testing.assert_equal(ours.recv(), summary(ds)["sample"])
    comm.barrier()
    twin = pickle.loads(pickle.dumps(ds))
    assert twin.y[:2].tolist() == [7, 7]
    assert twin.x.local_range == ds.x.local_range
    np.testing.assert_equal(summary(twin), summary(ds))


def test_a_sharded_dataset_pickles_as_a_handle(tmp_path):
    write_random(tmp_path / "d.hop")
    run_ranks(2, _hand_to_child, tmp_path / "d.hop")


def _growth(comm, path):
    def held():
        comm.barrier()
        text = Path("/proc/self/smaps_rollup").read_text()
        comm.barrier()
        return 1024 * int(re.search(r"Pss:\s+(\d+)", text)[1])

    before = held()
    ds = hs.open(path, comm=comm)
    assert ds.x.whole().min() == 1
    return held() - before


def test_four_ranks_hold_one_copy(tmp_path):
    x = np.ones((1 << 14, 1024), np.float32)
    write_dataset(tmp_path / "d.hop", hs.Graph.from_edges([0], [1], len(x)), x=x)

    assert 0.9 * x.nbytes < sum(run_ranks(4, _growth, tmp_path / "d.hop")) < 1.25 * x.nbytes


def _fail_on_one_rank(comm, folder):
    def open_(on_last):
        return hs.open(folder / (on_last if comm.rank == 2 else "a"), comm=comm)

    with pytest.raises(FileNotFoundError, match=r"missing.*does not exist"):
        open_("missing")
    with pytest.raises(ValueError, match=r"cut/nodes0.x.npy.*incomplete"):
        open_("cut")
    with pytest.raises(ValueError, match=r"same dataset, got .*/a' on rank 0 and .*/b' on rank 2"):
        open_("b")
    return open_("copy").x[:]


def test_ranks_must_open_one_dataset_but_may_have_copies_of_it(tmp_path):
    x = write_random(tmp_path / "a", with_ids=False)["x"]
    write_random(tmp_path / "b", seed=1, with_ids=False)  # It has the same sizes.
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    shutil.copytree(tmp_path / "a", tmp_path / "cut")
    (tmp_path / "cut" / "nodes0.x.npy").write_bytes(b"")

    for rows in run_ranks(3, _fail_on_one_rank, tmp_path):
        np.testing.assert_array_equal(rows, x)


def _open_typed(comm):
    sharded = hs.open(FORMAT_V1_TYPED, comm=comm)
    assert sharded["rates"].graph.weights.partition == sharded["rates"].graph.indices.partition
    assert mapped_files(FORMAT_V1_TYPED) <= {"train", "val", "test", "ids"}
    on_disk = hs.open(FORMAT_V1_TYPED, comm=comm, cache="1MiB")
    assert on_disk["user"].x.cache_stats is not None and len(on_disk["user"].time.partition) == 2
    with pytest.raises(ValueError, match="cache on all ranks or none"):
        hs.open(FORMAT_V1_TYPED, comm=comm, cache=0 if comm.rank else None)
    return [everything(each) for each in (pickle.loads(pickle.dumps(sharded)), sharded, on_disk)]


def test_ranks_share_types_weights_and_times():
    for seen in run_ranks(2, _open_typed):
        np.testing.assert_equal(seen, [everything(hs.open(FORMAT_V1_TYPED))] * 3)
