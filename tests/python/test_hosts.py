"""Tables, graphs and datasets across hosts, on gloo."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from host_checks import check_all, write_datasets
from host_support import run_hosts
from numpy.testing import assert_array_equal
from process_support import kibibytes
from torch_geometric.data import Data

import hopstore as hs
from hopstore.pyg import NeighborLoader


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    write_datasets(folder)
    return folder


@pytest.mark.parametrize(
    ("hosts", "seeds", "options"),
    [
        ((0, 0, 1), [0, 3], {"loopback": True}),
        ((0, 1, 0, 2), [1], {"group": True}),  # As a launcher deals ranks to hosts in turn.
        ((0, 1, 2, 3), [2], {}),
    ],
)
def test_every_gather_and_sample_equals_that_of_one_process(datasets, hosts, seeds, options):
    assert run_hosts(hosts, check_all, datasets, seeds, **options) == [("gloo", hosts)] * len(hosts)


def _pass_bad_arguments(comm):
    rows = np.arange(20)
    table = hs.Table.from_array(rows).shard(comm)
    graph = hs.Graph.from_edges(rows, rows[::-1]).shard(comm)

    def on_one(bad, good):
        return bad if comm.rank == 1 else good

    with pytest.raises(IndexError, match=r"\[0, 20\).*got 20"):
        table[on_one([20], [3])]
    with pytest.raises(TypeError, match="ids"):
        table.gather(on_one("no ids", [3]))
    with pytest.raises(ValueError, match=r"int64 can hold, got 0\.5"):
        table.scatter([0, 19], np.array(on_one([0.5, 1], [7.0, 7])))
    with pytest.raises(IndexError, match="got -1"):
        graph.sample(on_one([-1], [3]), [2])
    with pytest.raises(TypeError, match="fanouts"):
        graph.sample([3], on_one([2.5], [2]))
    with pytest.raises(ValueError, match="not negative, got -1"):
        graph.with_weights(np.where(rows == 4, -1.0, 1))
    with pytest.raises(ValueError, match="at most once, got 15 twice"):
        table.cache_remote("1MiB", [15, 15, 3])
    assert_array_equal(table[:], rows)  # They are in step, and nothing was written.

    for call in (table.whole, lambda: np.asarray(table), lambda: torch.from_dlpack(table)):
        with pytest.raises(ValueError, match="sharded across hosts"):
            call()
    for call in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="all on this host"):
            call(table)
    with pytest.raises(ValueError, match=r"Use Graph\.shard"):
        hs.Graph.from_tables(table, table)

    other = hs.Table.from_array(rows).shard(comm)
    with pytest.raises(hs.CommError, match=r"same call, got gather of table \d+ .* of table \d+"):
        on_one(other, table)[[1]]


def test_a_bad_argument_on_one_rank_is_raised_on_all():
    run_hosts((0, 1), _pass_bad_arguments)


def _held_bytes():
    gc.collect()
    hs.set_pool_limit(0)
    status = "/proc/self/smaps_rollup"
    return 1024 * (kibibytes(status, "Pss_Anon") + kibibytes(status, "Pss_Shmem"))


def _hold(comm, path):
    def touch(dataset):
        return dataset.x.local().sum(), dataset.graph.indices.local().sum()

    touch(hs.open(path, comm=comm))  # So that the code and the connections are in memory.
    comm.barrier()
    before = _held_bytes()
    comm.barrier()
    dataset = hs.open(path, comm=comm)
    touch(dataset)
    comm.barrier()
    grown = _held_bytes() - before
    comm.barrier()
    return grown


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Sources follow a power law, and are scattered over the ids."""
    rng, nodes, count = np.random.default_rng(0), 100_000, 2_000_000
    src = rng.permutation(nodes)[(nodes * rng.random(count) ** 3).astype(int)]
    edges = torch.from_numpy(np.stack([src, rng.integers(nodes, size=count)]))
    path = tmp_path_factory.mktemp("hosts") / "skewed.hop"
    hs.save(Data(edge_index=edges, x=torch.rand(nodes, 200)), path)
    return path


def test_a_host_holds_its_share(skewed):
    grown = run_hosts((0, 0, 1), _hold, skewed)
    total = sum(file.stat().st_size for file in skewed.iterdir())
    assert sum(grown[:2]) == pytest.approx(total * 2 / 3, rel=0.2)
    assert grown[2] == pytest.approx(total / 3, rel=0.2)


def _load_with_and_without_cache(comm, path):
    whole, reports = hs.open(path), []
    budget = whole.x.nbytes // 10
    for cache in (None, budget):
        dataset = hs.open(path, comm=comm, remote_cache=cache)
        loader = NeighborLoader(dataset, [10, 5], torch.arange(800), batch_size=100, comm=comm)
        for batch in loader:
            assert torch.equal(batch.x, whole.x[batch.n_id])
        reports.append(loader.stats())
    assert 0.95 * budget < dataset.x.cached_remote_rows * (800 + 12) <= budget

    degrees = np.bincount(whole.graph.indices.whole(), minlength=whole.num_nodes)
    remote = np.setdiff1d(np.arange(whole.num_nodes), dataset.x.local_range)
    best = remote[np.argsort(-degrees[remote])][: dataset.x.cached_remote_rows * 9 // 10]
    dataset.x[best]
    assert comm.traffic()["remote_rows"] > 0
    before = comm.traffic()["bytes_sent"]
    dataset.x[best]
    assert comm.traffic()["bytes_sent"] - before < 1000
    return reports


def test_a_cache_keeps_the_likeliest_rows_within_its_budget_and_cuts_the_traffic(skewed):
    for plain, cached in run_hosts((0, 1), _load_with_and_without_cache, skewed):
        assert plain["cache_hit_rate"] == 0 and cached["cache_hit_rate"] > 0.25
        assert plain["bytes_sent"] == pytest.approx(800 * plain["remote_rows"], rel=0.25)
        assert cached["bytes_sent"] < 0.75 * plain["bytes_sent"]
