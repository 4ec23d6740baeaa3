"""Tables, graphs and datasets across hosts, on gloo."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from host_checks import check_all, check_large_gathers, write_datasets
from host_support import run_hosts
from numpy.testing import assert_array_equal
from process_support import kibibytes
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling
from typed_support import plain

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborLoader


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


def test_a_gather_of_several_steps_is_whole():
    run_hosts((0, 1, 2), check_large_gathers)


def _pass_bad_arguments(comm, path):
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
    for add in graph.with_weights, graph.with_times, graph.with_source_times:
        for bad in "no", 3:
            with pytest.raises((TypeError, ValueError), match=r"\[Graph\.with_"):
                add(on_one(bad, rows))
    for call in table.__getitem__, lambda ids: table.__setitem__(ids, [0]):
        with pytest.raises(TypeError, match="rows alone, got 2"):
            call(on_one((0, 1), [0]))
    with pytest.raises(ValueError, match="at most once, got 15 twice"):
        table.cache_remote("1MiB", [15, 15, 3])
    assert_array_equal(table[:], rows)  # They are in step, and nothing was written.

    for call in (table.whole, lambda: np.asarray(table), lambda: torch.from_dlpack(table)):
        with pytest.raises(ValueError, match="sharded across hosts"):
            call()
    with pytest.raises(ValueError, match=r"\[Table\.from_array\].*x.*across hosts.*table\[:\]"):
        hs.Table.from_array(table)
    whole = hs.Graph.from_edges(rows, rows)
    for data, options in (hs.open(path, comm=comm), {}), (graph, {}), (whole, {"x": table}):
        with pytest.raises(ValueError, match=r"^\[save\].*across hosts.*without comm"):
            hs.save(data, path.with_name(f"saved{comm.rank}.hop"), **options)
    assert table.to("cpu") is table
    for call in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="all on this host"):
            call(table)
    with pytest.raises(ValueError, match=r"Use Graph\.shard"):
        hs.Graph.from_tables(table, table)

    other = hs.Table.from_array(rows).shard(comm)
    with pytest.raises(hs.CommError, match=r"same call, got gather of table \d+ .* of table \d+"):
        on_one(other, table)[[1]]


def test_a_bad_argument_on_one_rank_is_raised_on_all(datasets):
    run_hosts((0, 1), _pass_bad_arguments, datasets / "2.hop")


def _held_bytes():
    gc.collect()
    hs.set_pool_limit(0)
    status = "/proc/self/smaps_rollup"
    return 1024 * (kibibytes(status, "Pss_Anon") + kibibytes(status, "Pss_Shmem"))


def _hold_each(comm, paths):
    return [_hold(comm, path) for path in paths]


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


def test_a_host_holds_its_share(skewed, tmp_path):
    count = 2_000_000
    values = {"edge_weight": torch.rand(count), "time": torch.randint(999, (count,))}
    edges = torch.randint(50_000, (2, count))
    hs.save(Data(x=torch.rand(50_000, 20), edge_index=edges, **values), tmp_path / "timed.hop")
    paths = skewed, tmp_path / "timed.hop"
    for path, *grown in zip(paths, *run_hosts((0, 0, 1), _hold_each, paths), strict=True):
        total = sum(file.stat().st_size for file in path.iterdir())
        assert sum(grown[:2]) == pytest.approx(total * 2 / 3, rel=0.2)
        assert grown[2] == pytest.approx(total / 3, rel=0.2)


def _draw_rare_negatives(comm, path):
    """Nearly every try is a real edge, so all are used up, and then the graph is read whole."""
    whole, dataset = hs.open(path), hs.open(path, comm=comm)
    link = torch.from_numpy(whole.graph.to_edges()[:, :1])
    weights = torch.full((2, whole.num_nodes), 1e-14, dtype=torch.float64).scatter(1, link, 1)
    for mode, src_weight in ("triplet", None), ("binary", weights[0]):
        options = {"neg_sampling": NegativeSampling(mode, 2, src_weight, weights[1]), "seed": 1}
        own = link[:, : int(comm.rank == 0)]
        found, wanted = (
            LinkNeighborLoader(each, [2], own, strict_negatives=True, **options)
            for each in (dataset, whole)
        )
        assert [plain(batch) for batch in found] == [plain(batch) for batch in wanted]
        # Each node is asked for once. A round for each try would send several times as much.
        assert comm.rank > 0 or found.stats()["bytes_sent"] < 8 * whole.num_nodes


def _rank_many_rows(comm):
    """Each rank has more than it receives counts for at once."""
    nodes = 5_000_000
    hubs = np.array([[2_400_000, 7, 2_200_000], [4_999_999, 2_500_000, 4_700_000]])
    src = np.repeat(hubs.ravel(), [9, 6, 3] * 2)
    graph = hs.Graph.from_edges(src, np.arange(36) % 2, (nodes, 2)).shard(comm)
    table = hs.Table.zeros(nodes, "uint8", comm=comm)
    best = hs._core.likeliest_remote_rows(table.core, [graph.core], 3)
    assert_array_equal(best, hubs[1 - comm.rank])


def _work_in_steps(comm, path):
    _draw_rare_negatives(comm, path)
    _rank_many_rows(comm)


def test_what_reads_a_whole_graph_does_so_in_few_and_bounded_steps(skewed):
    run_hosts((0, 1), _work_in_steps, skewed)


def _load_with_and_without_cache(comm, path):
    whole, reports = hs.open(path), []
    budget = whole.x.nbytes // 10
    for cache in (None, budget):
        dataset = hs.open(path, comm=comm, remote_cache=cache)
        loader = NeighborLoader(dataset, [10, 5], torch.arange(800), batch_size=100, comm=comm)
        for batch in loader:
            assert torch.equal(batch.x, whole.x[batch.n_id])
        comm.barrier()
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
    for bare, cached in run_hosts((0, 1), _load_with_and_without_cache, skewed):
        assert bare["cache_hit_rate"] == 0 and cached["cache_hit_rate"] > 0.25
        assert bare["bytes_sent"] == pytest.approx(800 * bare["remote_rows"], rel=0.25)
        assert cached["bytes_sent"] < 0.75 * bare["bytes_sent"]
