"""A GPU that is full or absent, and other processes."""

import re

import numpy as np
import process_support
import pytest
import torch
from backends import DEVICE, GPU, to_gpu
from loader_support import random_data

import hopstore as hs
from hopstore.pyg import NeighborLoader

gpu = pytest.mark.gpu

TEBIBYTE = 1 << 40
SIZES = rf"Wanted {TEBIBYTE} bytes on cuda:0.* only \d+ of its \d+ are free"


def each_request(device):
    return [
        lambda: hs.Table.zeros(2, device=device),
        lambda: hs.Table.from_array([1], device=device),
        lambda: hs.Table.zeros(2).to(device),
        lambda: hs.Table.zeros(2).tiered(0.5, device=device),
        lambda: hs.Graph.from_edges([0], [1], device=device),
        lambda: hs.Graph.from_csc([0, 1], [0], device=device),
        lambda: hs.Graph.from_edges([0], [1]).to(device),
        lambda: NeighborLoader(random_data(), [2], device=device),
    ]


def test_without_a_gpu_each_request_for_one_says_why():
    if hs.num_gpus() > 0:
        pytest.skip("there is a GPU")
    reason = hs._core.why_no_gpu()
    assert re.search("driver|GPU|CUDA", reason)
    for request in (*each_request("cuda"), lambda: hs.Table.zeros(2, device="pinned")):
        with pytest.raises(hs.GpuError, match=re.escape(reason)):
            request()
    assert issubclass(hs.GpuError, RuntimeError)


@gpu
def test_an_index_past_the_last_gpu_is_named():
    count = hs.num_gpus()
    for request in each_request(f"cuda:{count}"):
        with pytest.raises(hs.GpuError, match=rf"index in \[0, {count}\), got cuda:{count}"):
            request()


@gpu
def test_a_loader_says_if_only_torch_lacks_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(hs.GpuError, match="Expected torch to see cuda:0"):
        NeighborLoader(random_data(), [2], device="cuda")


@gpu
def test_a_full_gpu_gives_the_sizes_and_stays_usable():
    table, ids = hs.Table.zeros((1, 1 << 20), "uint8", GPU), np.zeros(1 << 20, np.int64)
    for request, text in [
        (lambda: hs.Table.zeros(TEBIBYTE, "uint8", GPU), rf"\[Table.zeros\] {SIZES}"),
        (lambda: table[ids], rf"\[gather\] {SIZES}"),
        (lambda: table[to_gpu(ids)], SIZES.replace(".*", " from torch.*")),
    ]:
        with pytest.raises(MemoryError, match=text):
            request()
        assert not table[to_gpu([0])].any()


@gpu
def test_a_table_that_does_not_fit_can_be_tiered(simulator):
    table = hs.Table.from_array(np.arange(1 << 17))
    with simulator.room_for(1 << 19):
        with pytest.raises(MemoryError, match=f"Wanted {1 << 20} bytes.* only {1 << 19} of"):
            table.to("cuda")
        assert table.tiered(nbytes=1 << 18)[to_gpu([5, 99_999])].tolist() == [5, 99_999]


@gpu
def test_torchs_cache_is_emptied_to_make_room(simulator, monkeypatch):
    with simulator.room_for(3 << 20):
        cache = []
        monkeypatch.setattr(torch.cuda, "empty_cache", cache.clear)
        rows = to_gpu(np.arange(1 << 18))
        for request in (
            lambda: hs.Table.zeros(1 << 18, "int64", GPU),
            lambda: hs.Table.from_array(rows),
            lambda: hs.Table.zeros(1 << 18, "int64").to(GPU),
            lambda: hs.Table.zeros(1 << 18, "int64").tiered(1),
            lambda: hs.Graph.from_edges([0], [1 << 18], device=GPU),
        ):
            cache.append(hs.Table.zeros(2 << 20, "uint8", GPU))
            assert (request().device, cache) == (GPU, [])


@gpu
def test_a_loaders_thread_that_finds_the_gpu_full_raises_in_the_training_loop(simulator):
    loader = NeighborLoader(random_data(), [5, 5], batch_size=100, device="cuda")
    with simulator.room_for(1000), pytest.raises(MemoryError, match="bytes on cuda:0"):
        list(loader)
    assert len(list(loader)) == 2


@gpu
def test_torch_can_use_the_gpu_after_an_id_out_of_range():
    with pytest.raises(IndexError):
        DEVICE.table(np.zeros((5, 128), np.float32))[to_gpu([2**45] * 10_000)]
    assert torch.arange(4, device=GPU).sum().item() == 6


ASK_FOR_A_GPU = """
    import hopstore as hs
    try:
        hs.Table.zeros(2, device="cuda")
    except hs.GpuError as error:
        print(hs.num_gpus(), error)
"""


@gpu
def test_a_hidden_gpu_is_said_to_be(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "", "HOPSTORE_SIMULATOR_FAILURE": "no_device"}
    out = process_support.run(tmp_path, ASK_FOR_A_GPU, env=env)
    assert re.fullmatch(r"0 \[Table.zeros\] .*CUDA_VISIBLE_DEVICES is ''\.\n", out)


@gpu
@pytest.mark.parametrize(
    ("failure", "text"), [("no_driver", "No NVIDIA driver"), ("old_driver", "supports CUDA 11.4")]
)
def test_a_missing_or_old_driver_is_said_to_be(simulator, tmp_path, failure, text):
    env = {"HOPSTORE_SIMULATOR_FAILURE": failure}
    assert text in process_support.run(tmp_path, ASK_FOR_A_GPU, env=env)


@gpu
def test_a_child_may_use_the_gpu_only_if_it_was_forked_before_cuda_started(tmp_path):
    code = """
        import os, warnings
        import hopstore as hs

        def use_gpu():
            try:
                result = table.to("cuda")[graph.to("cuda").sample([1], [2]).nodes].tolist()
            except hs.GpuError as error:
                result = hs.num_gpus(), "forked" in str(error), table[[1]].tolist()
            print(result, flush=True)

        def in_child(action):
            if os.fork() == 0:
                action()
                os._exit(0)
            assert os.wait()[1] == 0

        warnings.simplefilter("ignore", DeprecationWarning)
        table, graph = hs.Table.from_array([10, 11]), hs.Graph.from_edges([0], [1])
        table[graph.sample([1], [2]).nodes], table.to("cpu"), repr(table), repr(graph)
        assert not hs._core.cuda_started()
        in_child(use_gpu)
        use_gpu()
        assert hs._core.cuda_started()
        in_child(use_gpu)
        use_gpu()
    """
    lines = process_support.run(tmp_path, code).splitlines()
    assert lines == ["[11, 10]", "[11, 10]", "(0, True, [11])", "[11, 10]"]


@gpu
def test_a_spawned_child_shares_pinned_device_and_tiered_tables(tmp_path):
    code = """
        import multiprocessing
        import hopstore as hs

        def child(pinned):
            assert pinned.device == "pinned" and not hs._core.cuda_started()
            pinned[0] = 7
            return pinned.to("cuda")[:].tolist()

        def write(table):
            table[1] = 8
            return table.device, table.rows_on_gpu, table[:].tolist()

        if __name__ == "__main__":
            pinned = hs.Table.from_array([1, 2], device="pinned")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(child, [pinned]), pinned[:].tolist())
                for table in (pinned.to("cuda"), pinned.tiered(0.5, order=[1])):
                    print(*pool.apply(write, [table]), table[:].tolist())
    """
    assert process_support.run(tmp_path, code).splitlines() == [
        "[7, 2] [7, 2]",
        "cuda:0 2 [7, 8] [7, 8]",
        "cuda:0 1 [7, 8] [7, 8]",
    ]


@gpu
def test_a_cpu_loader_starts_no_cuda_and_exit_is_clean_in_a_gpus_epoch(tmp_path):
    code = """
        import torch
        from torch_geometric.data import Data
        import hopstore as hs
        from hopstore.pyg import NeighborLoader

        data = Data(x=torch.rand(5000, 64), edge_index=torch.randint(5000, (2, 50_000)))
        next(iter(NeighborLoader(data, [5, 5], batch_size=64)))
        assert not hs._core.cuda_started() and not torch.cuda.is_initialized()
        data.x, data.edge_index = hs.Table.from_array(data.x).tiered(0.5), data.edge_index.cuda()
        view = data.x.to("cuda").local()
        epoch = iter(NeighborLoader(data, [5, 5], batch_size=64, device="cuda"))
        print(next(epoch).x.device)
    """
    assert process_support.run(tmp_path, code) == "cuda:0\n"
