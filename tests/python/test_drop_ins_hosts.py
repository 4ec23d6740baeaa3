"""pylibwholegraph and the file loaders across hosts, against NumPy and against one process."""

import argparse
import os

import backends
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from host_support import run_hosts
from rank_support import run_ranks
from wholegraph_support import assert_equal, hiding_gpus, holding, refuses, rows_of

import hopstore as hs
import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.binding import wholememory_binding as wmb
from hopstore.compat.pylibwholegraph.torch.dlpack_utils import torch_import_from_dlpack

X = np.arange(44, dtype=np.float32).reshape(11, 4)


def _communicators(world):
    hosts, rank = world.native.hosts, world.get_rank()
    node = wg.get_local_node_communicator()
    assert (node.get_rank(), node.get_size()) == (
        hosts[:rank].count(hosts[rank]),
        hosts.count(hosts[rank]),
    )
    assert node is wg.get_local_node_communicator()
    assert (node is wg.get_local_device_communicator()) == (node.get_size() == 1)
    assert_equal(holding(node, X, "continuous", "cpu").get_global_tensor(host_view=True), X)
    part = wg.split_communicator(world, 0, -rank)
    assert part.get_rank() == len(hosts) - 1 - rank
    assert_equal(rows_of(holding(part, X, "distributed")), X)
    part.destroy()

    table = hs.Table.zeros((4, 2), comm=world.native)
    for kind in "continuous", "chunked":
        assert not world.support_type_location(kind, "cpu")
        refuses(NotImplementedError, holding, world, X, kind).match("2 hosts")
        refuses(NotImplementedError, wg.WholeMemoryTensor.from_table, table, world, kind, "cpu")
    assert world.support_type_location("hierarchy", "cpu")


def _tensors(world, kind, location):
    rank, size = world.get_rank(), world.get_size()
    last = rank == size - 1
    cuts = [1] * (size - 1) + [12 - size]
    tensor = wg.create_wholememory_tensor(
        world, kind, location, X.shape, torch.float32, [6, 1], cuts
    )
    own, first = tensor.get_local_tensor(host_view=location == "cpu")
    own.copy_(torch.from_numpy(X[first : first + len(own)]))
    assert (first, tensor.stride()) == (rank, (6, 1))
    assert_equal(rows_of(tensor), X)  # As upstream, the gather is the only barrier.
    ids = [] if last else [10, -1, rank, 10]
    wanted = np.where(np.array(ids)[:, None] < 0, 0, X[ids])
    assert_equal(tensor.gather(ids, force_dtype=torch.float16), wanted)
    refuses(ValueError, tensor.get_global_tensor)

    view = tensor.get_sub_tensor([1, 1], [-1, -1]).get_sub_tensor([0, 1], [9, -1])
    assert (view.shape, view.storage_offset()) == ((9, 2), 8)
    assert_equal(rows_of(view), X[1:10, 2:])
    own, first = view.get_local_tensor(host_view=location == "cpu")
    assert_equal(own, X[1:10, 2:][first : first + len(own)])
    view.scatter(torch.full((2, 2), -1.0 - rank), [-1, 8 - 4 * rank])
    wanted = X.copy()
    for writer in range(size):
        wanted[9 - 4 * writer, 2:] = -1 - writer
    assert_equal(rows_of(tensor), wanted)

    refuses(IndexError, tensor.gather, [11 if last else 0]).match("got 11")
    refuses(TypeError, tensor.gather, "no" if last else [0])
    refuses(AssertionError if last else hs.CommError, tensor.gather, [[0]] if last else [0])
    refuses(IndexError, tensor.scatter, torch.ones(1, 4), [11 if last else 0])
    assert_equal(rows_of(tensor), wanted)


def _handles(world):
    on_host = wmb.WholeMemoryMemoryLocation.MlHost
    kind = wmb.WholeMemoryMemoryType.MtDistributed
    handle = wmb.malloc(8 * 6, world.wmb_comm, kind, on_host, 8)
    flat, first = handle.get_local_flatten_tensor(
        torch_import_from_dlpack, wmb.WholeMemoryDataType.DtInt, on_host, -1
    )
    flat.copy_(torch.arange(first, first + len(flat)))
    assert hs.Table(handle.table)[:].view(np.int32).ravel().tolist() == list(range(12))


def _files(world, location, folder):
    native, size = world.native, world.get_size()
    copies = folder / f"host{native.host % 2}"  # Each host has its own.
    raw = [copies / "a.bin", copies / "b.bin"]
    make = wg.create_wholememory_tensor_from_filelist
    place = world, "distributed", location
    tensor = make(*place, raw, torch.float32, 4, last_dim_strides=5)
    assert_equal(rows_of(tensor), X)
    tensor.get_sub_tensor([0, 1], [-1, 3]).to_file_prefix(folder / "saved")
    saved = [
        np.fromfile(path, np.float32) for path in wg.get_part_file_list(folder / "saved", size)
    ]
    np.testing.assert_array_equal(np.concatenate(saved), X[:, 1:3].ravel())
    refuses(ValueError, tensor.local_to_file, folder / "one").match("a file for each rank")
    assert not list(folder.glob(".*"))
    refuses(ValueError, tensor.from_filelist, raw[::-1] if native.host else raw).match("same files")

    for paths, file_format in (raw, "binary"), (copies / "x.parquet", "parquet"):
        cached = wg.create_wholememory_tensor(*place, X.shape, torch.float32)
        cached.table.cache_remote("1MiB", np.arange(11))
        cached.from_filelist(paths, file_format=file_format)
        assert_equal(rows_of(cached), X)
    dealt = wg.create_wholememory_tensor(*place, [6 * size, 4], torch.float32)
    dealt.from_filelist(raw, round_robin_size=2)
    places = [row // 2 % size * 6 + row // 2 // size * 2 + row % 2 for row in range(11)]
    assert_equal(dealt.gather(places), X)

    mixed = [raw[0], copies / "x.npy", copies / "x.parquet"]
    for cuts in None, [0] * (size - 1) + [25]:
        table = hs.Table.from_files(mixed, "float32", 4, tensor.table.device, native, cuts)
        assert table.spans_hosts
        np.testing.assert_array_equal(table[:], np.concatenate([X[:3], X, X]))


def _graph_on(comm, others, location):
    rng = np.random.default_rng(0)
    row_ptr = np.concatenate([[0], rng.choice([0, 1, 3, 9, 70], 40).cumsum()])
    graph = wg.GraphStructure()
    columns = holding(comm, rng.integers(40, size=row_ptr[-1]), "hierarchy", location, torch.int32)
    graph.set_csr_graph(holding(others, row_ptr, "distributed", location), columns)
    weights = rng.random(row_ptr[-1], np.float32)
    graph.set_edge_attribute("w", holding(comm, weights, "distributed", location))
    weights[row_ptr[np.diff(row_ptr).argmax()]] = -2
    graph.set_edge_attribute("bad", holding(comm, weights, "distributed", location))
    return graph


def _samples_of(graph, centers, seed):
    options = {"random_seed": seed, "need_center_local_output": True, "need_edge_output": True}
    found = []
    for count in -1, 2, 40:
        found += graph.unweighted_sample_without_replacement_one_hop(centers, count, **options)
        found += graph.weighted_sample_without_replacement_one_hop("w", centers, count, **options)
    for name in None, "w":
        layers = graph.multilayer_sample_without_replacement(
            centers, [3, 2], name, random_seed=seed
        )
        found += [part for parts in layers for part in parts]
    return [(part.dtype, part.tolist()) for part in found]


def _samples(world, location):
    rank, alone = world.get_rank(), wg.get_local_device_communicator()
    centers = torch.tensor(
        [39, 0, 7, 7, *range(rank, 40, 3)] if rank != 1 else [], dtype=torch.long
    )
    wanted = _samples_of(_graph_on(alone, alone, location), centers, rank)
    for row_ptr_on in wg.get_local_node_communicator(), world:
        graph = _graph_on(world, row_ptr_on, location)
        assert _samples_of(graph, centers, rank) == wanted
    uniform = graph.unweighted_sample_without_replacement_one_hop
    refuses(IndexError, uniform, [40 * (rank == 1)], 2).match("got 40")
    refuses(TypeError, uniform, [0], 2.5 if rank == 1 else 2)
    refuses(IndexError, graph.multilayer_sample_without_replacement, [(rank == 1) << 40], [2])
    weighted = graph.weighted_sample_without_replacement_one_hop
    refuses(ValueError, weighted, "bad", torch.arange(40 * (rank == 1)), 2).match("got -2")
    assert _samples_of(graph, centers, rank) == wanted


def _script(comm, folder, device):
    local = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    world, _ = wg.init_torch_env_and_create_wm_comm(comm.rank, comm.size, *local)
    _communicators(world)
    _handles(world)
    for kind, location in ("distributed", "cpu"), ("hierarchy", "cuda"):
        _tensors(world, kind, location)
    _files(world, "cuda", folder)
    _samples(world, "cuda")
    wg.finalize()
    if device == "cpu" and "MASTER_PORT" in os.environ:  # Only namespaces have an address.
        world, _ = wg.init_torch_env_and_create_wm_comm(comm.rank, comm.size, *local)
        assert_equal(rows_of(holding(world, X, "distributed")), X)
        wg.finalize()


@pytest.mark.parametrize(
    ("hosts", "device"),
    [
        ([0, 0, 1], "cpu"),
        ([0, 1, 0], "cpu"),
        pytest.param([0, 1], backends.GPU, marks=pytest.mark.gpu),
    ],
)
def test_a_wholegraph_script_gives_what_one_process_does(hosts, device, tmp_path):
    for copies in tmp_path / "host0", tmp_path / "host1":
        copies.mkdir()
        X[:3].tofile(copies / "a.bin")
        X[3:].tofile(copies / "b.bin")
        np.save(copies / "x.npy", X.astype(np.float64))
        pq.write_table(pa.table(dict(zip("abcd", X.T, strict=True))), copies / "x.parquet")
    has_group = device != "cpu"  # Or it would be NCCL's, and these hosts share a GPU.
    run_hosts(hosts, _script, tmp_path, device, group=has_group, env=hiding_gpus(device))


def _launches(_):
    torch.multiprocessing.spawn = lambda run, args, count: [run(i, *args) for i in range(count)]

    def launch(*arguments, **variables):
        os.environ.clear()
        os.environ.update(variables)
        places, getters = [], (wg.get_rank, wg.get_world_size, wg.get_local_rank, wg.get_local_size)
        wg.add_distributed_launch_options(parser := argparse.ArgumentParser())
        wg.distributed_launch(
            parser.parse_args(arguments), lambda: places.append([get() for get in getters])
        )
        return places

    spawn = "--launch-agent=spawn", "--world-size=3", "--local-size=2"
    assert launch(*spawn, "--rank=2") == [[4, 6, 0, 2], [5, 6, 1, 2]]
    refuses(AssertionError, launch, *spawn, "--rank=3").match(r"\[0, 3\), got 3")
    ompi = {"RANK": "5", "SIZE": "6", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}
    assert launch(**{f"OMPI_COMM_WORLD_{k}": v for k, v in ompi.items()}) == [[5, 6, 1, 2]]
    mpich = {"PMI_RANK": "5", "PMI_SIZE": "6", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}
    assert launch(**mpich) == [[5, 6, 1, 2]]


def test_distributed_launch_numbers_the_ranks_of_each_host():
    run_ranks(1, _launches)
