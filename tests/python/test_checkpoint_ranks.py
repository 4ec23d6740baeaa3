"""Checkpoints on several ranks, of one host and of two."""

import os
from unittest import mock

import numpy as np
import pytest
import torch
from checkpoint_support import (
    X,
    contents,
    dataset_with,
    files,
    flip,
    names,
    rows_of,
    use_small_blocks,
)
from host_support import run_hosts
from numpy.testing import assert_allclose, assert_array_equal
from rank_support import run_ranks

import hopstore as hs
from hopstore.io import sets
from hopstore.nn import Embedding

IDS = [f"user {i}" for i in (3, 1, 4, 15, 9, 2, 6, 5, 35, 8)]
BATCHES = np.random.default_rng(0).integers(10, size=(6, 7))

on_one_host_and_two = pytest.mark.parametrize("hosts", [1, 2])


def run_on(hosts, size, work, *args):
    if hosts == 1 or size == 1:
        return run_ranks(size, work, *args)
    return run_hosts([rank % hosts for rank in range(size)], work, *args)


def _train(embedding, batches):
    comm = embedding.comm
    for batch in batches:
        embedding(torch.tensor(batch[comm.rank :: comm.size])).sin().sum().backward()
        embedding.step()
    return {role: rows_of(table) for role, table in embedding.tables().items()}


def _save_halfway(comm, folder, device="cpu"):
    use_small_blocks()
    dataset = hs.open(folder / "d")
    embedding = Embedding(10, 4, comm=comm, seed=0, device=device)
    halfway = _train(embedding, BATCHES[:3])
    with mock.patch.object(sets, "fingerprint_stored", wraps=sets.fingerprint_stored) as hashing:
        embedding.save(folder / "c", dataset)
        embedding.save(folder / "c", dataset)
    assert hashing.call_count == (comm.rank == 0)
    return halfway, _train(embedding, BATCHES[3:])


def _resume(comm, folder, halfway, straight, device="cpu"):
    """On all ranks, and then on the first 1, 3 and 4."""
    dataset = hs.open(folder / "d")
    for size in (5, 1, 3, 4):
        if ranks := comm.split(0 if comm.rank < size else None):
            embedding = Embedding(10, 4, comm=ranks, seed=1, device=device)
            embedding.load(folder / "c", dataset)
            assert embedding.weight[dataset.rows(IDS)].tobytes() == halfway["weight"].tobytes()
            assert contents(embedding) == {role: x.tobytes() for role, x in halfway.items()}
            for role, rows in _train(embedding, BATCHES[3:]).items():
                assert_allclose(rows, straight[role], rtol=0, atol=0 if size == 4 else 1e-6)
        comm.barrier()


@on_one_host_and_two
def test_adam_saved_on_4_ranks_goes_on_with_1_3_4_and_5(tmp_path, hosts, device):
    dataset_with(tmp_path / "d", IDS)
    halfway, straight = run_on(hosts, 4, _save_halfway, tmp_path, device)[0]
    run_on(hosts, 5, _resume, tmp_path, halfway, straight, device)


def _save_and_load_unevenly(comm, folder):
    use_small_blocks()
    whole, x = hs.Table.from_array(X), np.tile(X, (30, 1))
    tables = {"none first": whole.shard(comm, [0, 1, 9]), "copied": whole}
    tables["long"] = hs.Table.from_array(x).shard(comm, [1, 1, 298])
    foreign = [9 if comm.rank == 1 else 0]  # Written just before the call, by another rank.
    tables["none first"].scatter(foreign, -X[foreign])
    own = {"arrays": {"rank": np.array(comm.rank)}, "meta": comm.rank}
    in_any_order = dict(sorted(tables.items(), reverse=comm.rank == 1))
    hs.save_checkpoint(folder / "c", in_any_order, comm=comm, **own)

    table, copied = hs.Table.zeros(X.shape, comm=comm, partition=[4, 6, 0]), hs.Table.zeros(X.shape)
    table.cache_remote("1MiB", np.arange(10))
    checkpoint = hs.load_checkpoint(
        folder / "c", {"none first": table, "copied": copied}, comm=comm
    )
    assert_array_equal(rows_of(table), np.concatenate([-X[:1], X[1:9], -X[9:]]))
    assert_array_equal(rows_of(copied), X)
    assert (checkpoint.meta, checkpoint.arrays) == (0, {"rank": 0})

    table = hs.Table.zeros(x.shape, comm=comm)
    with mock.patch.object(os, "preadv", wraps=os.preadv) as reading:
        hs.load_checkpoint(folder / "c", {"long": table}, comm=comm)
    assert_array_equal(rows_of(table), x)
    # Once to check, and once to copy.
    assert sum(len(call.args[1][0]) for call in reading.call_args_list) < 2.1 * x.nbytes / 3

    hs.save_checkpoint(folder / "sharded", {"t": tables["long"]}, comm=comm)
    if comm.rank == 0:
        hs.save_checkpoint(folder / "alone", {"t": hs.Table.from_array(x)})
        assert files(folder / "sharded") == files(folder / "alone")


@on_one_host_and_two
def test_the_partition_does_not_matter(tmp_path, hosts):
    run_on(hosts, 3, _save_and_load_unevenly, tmp_path)


def _refuse(comm, folder):
    use_small_blocks()
    path, is_last = folder / "c", comm.rank == comm.size - 1
    source, table = hs.Table.from_array(X).shard(comm), hs.Table.zeros(X.shape, comm=comm)
    dataset, other = hs.open(folder / "d"), hs.open(folder / "other")

    def save(path=path, tables=None, **options):
        hs.save_checkpoint(path, tables or {"t": source}, comm=comm, **options)

    def load(path=path, tables=None, **options):
        hs.load_checkpoint(path, tables or {"t": table}, comm=comm, **options)

    save(ids={"t": dataset})
    save(folder / "second", meta=2)
    before = files(path)
    with pytest.raises(FileNotFoundError, match="all ranks share, got one where rank 2"):
        save(folder / "elsewhere" / "c" if is_last else path)
    with pytest.raises(FileExistsError, match="left as it is"):
        save(folder / "d")
    with pytest.raises(ValueError, match="table names"):
        save(tables={"u" if is_last else "t": source})
    with pytest.raises(TypeError, match="meta to be JSON"):
        save(meta=X)
    with pytest.raises(ValueError, match="comm to be the one that 't' is sharded over"):
        hs.save_checkpoint(path, {"t": source})
    full = OSError(28, "No space left on device") if is_last else os.pwrite
    with (
        mock.patch.object(os, "pwrite", side_effect=full),
        pytest.raises(OSError, match="Could not write the checkpoint: No space"),
    ):
        save()
    if comm.num_hosts > 1:
        lost = (lambda fd, data, at: len(data)) if comm.host == 1 else os.pwrite
        with mock.patch.object(os, "pwrite", lost), pytest.raises(OSError, match="other bytes"):
            save()
    assert (files(path), names(folder)) == (before, ["c", "d", "other", "second"])

    with pytest.raises(ValueError, match="node ids that 't' was saved with"):
        load(ids={"t": other})
    with pytest.raises(ValueError, match="same node ids for 't' on every rank"):
        load(ids={"t": other if is_last else dataset})
    with pytest.raises(ValueError, match="same checkpoint, got another on rank 2"):
        load(folder / "second" if is_last else path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load(folder / "absent" if is_last else path)
    if comm.rank == 0:
        flip(path / "table0.ckpt.npy", -1)  # Only the last rank reads that.
    with pytest.raises(ValueError, match=r"table0\.ckpt\.npy: .*damaged"):
        load()
    assert not rows_of(table).any()

    load(folder / "second")
    assert_array_equal(rows_of(table), X)


@on_one_host_and_two
def test_what_one_rank_refuses_all_refuse(tmp_path, hosts):
    dataset_with(tmp_path / "d", IDS)
    dataset_with(tmp_path / "other", IDS[::-1])
    run_on(hosts, 3, _refuse, tmp_path)
