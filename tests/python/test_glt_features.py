"""GraphLearn's Feature and UnifiedTensor, against torch's own indexing."""

import copy
import gc
import multiprocessing
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import rank_support
import torch

import hopstore as hs
from hopstore.compat import _placement
from hopstore.compat.graphlearn_torch.data.feature import (
    DeviceGroup,
    Feature,
    rebuild_feature,
    reduce_feature,
)
from hopstore.compat.graphlearn_torch.data.unified_tensor import UnifiedTensor
from hopstore.compat.graphlearn_torch.py_graphlearn_torch import SharedTensor

pytestmark = pytest.mark.filterwarnings("ignore:.*kept in host memory")

DTYPES = "uint8 int8 int16 int32 int64 float16 float32 float64 bfloat16 complex64 complex128 bool"
DTYPES = [getattr(torch, name) for name in DTYPES.split()]


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """Where results must be."""
    if request.param == "cpu":
        monkeypatch.setattr(_placement, "has_gpu", lambda: False)
    return torch.device(request.param)


def rows_of(shape, dtype=torch.float32, seed=0):
    real, imaginary = torch.from_numpy(np.random.default_rng(seed).integers(100, size=(2, *shape)))
    if dtype.is_complex:
        return torch.complex(real.double(), imaginary.double()).to(dtype)
    return (real % 2 if dtype is torch.bool else real).to(dtype)


def assert_rows(got, expected, place):
    assert (got.device, got.dtype, got.shape) == (place, expected.dtype, expected.shape)
    assert torch.equal(got.cpu(), expected)


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


class Named(Feature):
    def __init__(self, name, rows):
        super().__init__(rows, torch.arange(len(rows)).flip(0), 0.5)
        self.name = name


class Shifted:
    def __getitem__(self, ids):
        return ids - 100


def test_a_lookup_equals_torchs_for_any_dtype_shape_map_and_split(place):
    rng = np.random.default_rng(0)
    for case, dtype in enumerate(DTYPES):
        count = int(rng.integers(1, 40))
        x = rows_of([(count,), (count, 3), (count, 2, 5), (count, 0)][case % 4], dtype, case)
        maps = None, rng.permutation(count), rng.integers(-count, count, size=2 * count)
        id2index = maps[case % 3]
        feature = Feature(x.clone(), id2index, [0, 0.3, 1, 0.5, 0.9][case % 5], dtype=dtype)
        by_id = x if id2index is None else x[id2index]
        for shape in [(50,), (0,), (), (3, 4)]:
            ids = torch.from_numpy(rng.integers(-len(by_id), len(by_id), size=shape))
            assert_rows(feature[ids], by_id[ids], place)
        ids = torch.arange(len(by_id))
        assert_rows(feature.cpu_get(ids.to(place)), by_id, torch.device("cpu"))
        assert (feature.shape, feature.size(0)) == (x.shape, count)
        table = feature._native_table()
        assert (table is None) == (dtype.is_complex or case % 3 == 2)
        if table is not None:
            assert_rows(table[ids.to(place)], by_id, place)


def test_ids_and_data_may_be_of_any_kind(place):
    x = rows_of((10, 4))
    feature, ids = Feature(x.long().numpy().T.copy().T, split_ratio=0.5), [9, 0, 0, 4]
    for given in (ids, np.array(ids, "u2"), torch.tensor(ids, dtype=torch.int32, device=place)):
        assert_rows(feature[given], x[ids], place)
    for index in (3, [], slice(7, 2), slice(1, None, 4), x[:, 0] > 50):
        assert_rows(feature[index], x[index], place)
    assert_rows(Feature(x.clone().requires_grad_())[ids], x[ids], place)
    assert_rows(Feature(x.long(), dtype=None)[ids], x[ids].long(), place)
    assert_rows(Feature(x, Shifted(), 0.5)[[109, 100]], x[[9, 0]], place)
    assert_rows(Feature(x, (7, 2), 0.5)[[1]], x[[2]], place)
    assert_rows(Feature(x[:0], split_ratio=0.5)[[]], x[:0], place)
    assert_rows(Feature(x, with_gpu=False)[ids], x[ids], torch.device("cpu"))


def test_attributes_report_what_was_asked_for(place):
    groups = [DeviceGroup(7, [torch.device("cuda", 0)])]
    feature = Feature(rows_of((6, 2)), [2, 1], 0.5, groups, 0, True, torch.float16)
    rows, id2index, ratio, group_list, entries, with_gpu, dtype = feature.share_ipc()
    assert rows is feature.feature_tensor and rows.is_shared() and rows.dtype == torch.float16
    assert id2index is feature.id2index and id2index.is_shared() and id2index.tolist() == [2, 1]
    assert (ratio, group_list, with_gpu, dtype) == (0.5, groups, True, torch.float16)
    assert (feature.device, groups[0].size) == (0, 1)
    layout = {group: [(e[0], e[2]) for e in listed] for group, listed in entries.items()}
    assert layout == ({} if place.type == "cpu" else {7: [(0, [3, 2])]})
    assert reduce_feature(feature)[0] is rebuild_feature
    feature.id2index = [5]
    assert_rows(feature[[0]], rows[5:], place)


def test_bad_arguments_and_ids_are_named(place):
    x, group = rows_of((4, 2)), DeviceGroup(0, [0])
    for arguments, text in [
        ({"split_ratio": 1.5}, r"\[0, 1\], got 1.5"),
        ({"split_ratio": float("nan")}, "got nan"),
        ({"dtype": "float32"}, "torch dtype"),
        ({"id2index": 3}, "indexable"),
        ({"id2index": [[0]]}, "1-D"),
        ({"device_group_list": [0]}, "list of DeviceGroups"),
        ({"device_group_list": [group, DeviceGroup(1, [1, 2])]}, "one size"),
        ({"device_group_list": [group, group]}, "distinct group ids"),
        ({"device_group_list": [group, DeviceGroup(1, [0])]}, "each device once"),
        ({"device_group_list": [DeviceGroup(0, ["cpu"])]}, "one GPU"),
        ({"device_group_list": [group], "device": 1}, "got 1"),
    ]:
        with pytest.raises(ValueError, match=rf"\[Feature\].*{text}") as caught:
            Feature(x, **arguments)
        assert isinstance(caught.value, AssertionError)
    for id2index, ids, error, text in [
        (None, [0, 4], IndexError, r"ids in \[-4, 4\), got 4"),
        (None, [-1, -5], IndexError, "got -5"),
        (None, np.array([2**64 - 1], "u8"), IndexError, f"got {2**64 - 1}"),
        ([0, 9], [2], IndexError, r"ids in \[-2, 2\), got 2"),
        ([0, 9], [1], IndexError, r"id2index to give rows in \[-4, 4\), got 9"),
        (None, [True], IndexError, "mask"),
        (None, [0.5], TypeError, "integers"),
        (None, (0, 1), TypeError, "rows alone"),
    ]:
        with pytest.raises(error, match=rf"\[Feature\].*{text}"):
            Feature(x, id2index, 0.5)[ids]


def test_groups_may_be_empty_just_where_there_is_no_gpu(place):
    x = rows_of((4, 2))
    for groups in [], [DeviceGroup(0, [])]:
        if place.type == "cpu":
            assert_rows(Feature(x, None, 0.5, groups, 0)[:], x, place)
        else:
            with pytest.raises(ValueError, match=r"\[Feature\].*got \["):
                Feature(x, None, 0.5, groups, 0)


def test_rows_that_were_meant_for_a_gpu_warn_once_without_one(place):
    x = rows_of((4, 2))
    for call, is_meant in [
        (lambda: Feature(x, None, 0.5), True),
        (lambda: UnifiedTensor(0).init_from([x], [0]), True),
        (lambda: Feature(x), False),
        (lambda: Feature(x, None, 0.5, with_gpu=False), False),
        (lambda: UnifiedTensor(0).init_from([x], [-1]), False),
    ]:
        _placement._warn_of_host_memory.cache_clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(), call()
        texts = [str(warning.message) for warning in caught]
        assert sum("host memory" in text for text in texts) == (is_meant and place.type == "cpu")


def test_a_sent_feature_maps_the_same_memory_and_a_copy_does_not(place):
    x = rows_of((8, 3))
    feature = Named("x", x.clone())
    twin, copies = (
        sent(sent(feature)),
        [pickle.loads(pickle.dumps(feature)), copy.deepcopy(feature)],
    )
    feature.feature_tensor[7] = -1  # A cold row, of which no GPU has a copy.
    changed = feature.feature_tensor.flip(0)
    del feature
    gc.collect()
    assert (type(twin), twin.name, twin.device) == (Named, "x", None)
    with ThreadPoolExecutor(3) as pool:
        for rows in pool.map(twin.__getitem__, [range(8)] * 3):
            assert torch.equal(rows.cpu(), changed)
    for other in copies:
        assert (type(other), other.name) == (Named, "x")
        assert_rows(other[:], x.flip(0), place)


def _read_after_a_write(feature, unified, pipe):
    pipe.send((type(feature).__name__, feature.name))
    pipe.recv()
    pipe.send((feature[[0, 7]].tolist(), UnifiedTensor.new_from_ipc(unified, 0)[[0, 3]].tolist()))


# A fork server's children get their arguments as spawned ones do, and start much sooner.
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_child_sees_its_parents_writes(method, monkeypatch):
    monkeypatch.setattr(_placement, "has_gpu", lambda: False)
    rank_support.start_server()
    feature, unified = Named("x", torch.arange(8.0)), UnifiedTensor(0)
    unified.init_from([torch.ones(2), torch.zeros(2).share_memory_()], [0, -1])
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=_read_after_a_write, args=(feature, unified.share_ipc(), theirs))
    child.start()
    theirs.close()
    assert ours.recv() == ("Named", "x")
    feature.feature_tensor[7], feature.id2index[7], unified.cpu_part[1] = 70, 1, 5
    ours.send(None)
    assert ours.recv() == ([70, 1], [1, 5])
    child.join()


def test_a_unified_tensor_joins_segments_of_any_dtype_in_order(place):
    rng = np.random.default_rng(0)
    layouts = [0, -1], [-1, 0], [0, -1, 0, -1], [-1, -1], [0], [-1]
    for case, dtype in enumerate(DTYPES):
        devices, row = layouts[case % 6], [(3,), (), (2, 5)][case // 2 % 3]
        sizes = [int(rng.integers(1, 9)), *rng.integers(4, size=len(devices) - 1)]
        parts = [rows_of((size, *row), dtype, 10 * case + i) for i, size in enumerate(sizes)]
        whole, unified = torch.cat(parts), UnifiedTensor(0, dtype)
        unified.init_from(parts, devices)
        entries, host = sent(unified.share_ipc())
        assert len(entries) == devices.count(0)
        ids = torch.from_numpy(rng.integers(-len(whole), len(whole), size=(5, 6)))
        for twin in (unified, UnifiedTensor.new_from_ipc((entries, host), 0, dtype), sent(unified)):
            assert_rows(twin[ids], whole[ids], place)
            assert (twin.shape, twin.numel, twin.device) == (list(whole.shape), whole.numel(), 0)
            assert (twin.size(-1), twin.stride(0)) == (whole.size(-1), whole.stride(0))


def test_host_segments_are_not_copied_and_others_are(place):
    x, source, unified = rows_of((6, 2)), UnifiedTensor(0), UnifiedTensor(0)
    assert (unified.shape, unified.size(0), unified.numel, unified.cpu_part) == ([], 0, 0, None)
    expected = x.clone()
    source.init_from([x[:2]], [0])
    shared = SharedTensor()
    shared.from_cuda_ipc(source.share_ipc()[0][0])
    assert shared.share_cuda_ipc()[::2] == (0, [2, 2])
    unified.append_shared_tensor(shared)
    unified.append_cpu_tensor(x[2:4])
    unified.append_cpu_tensor(x[4:])
    del source
    for _ in range(2):
        x += 1
        expected[2:] += 1
        assert_rows(unified[:], expected, place)
        x.share_memory_()  # It moves the rows.


def test_a_unified_tensor_refuses_what_does_not_fit_and_stays_as_it_was(place):
    x, unified = rows_of((4, 2)), UnifiedTensor(0)
    with pytest.raises(IndexError, match="got none"):
        unified[[0]]
    unified.append_cpu_tensor(x)
    for call, text in [
        (lambda: unified.append_cpu_tensor(x.double()), "got torch.float64"),
        (lambda: unified.init_from([x, x[:, :1]], [0, 0]), r"\(2,\), got \(1,\)"),
        (lambda: unified.init_from([x], [0, -1]), "1 tensors and 2 devices"),
        (lambda: unified.append_cpu_tensor(x[0, 0]), "dimension"),
        (lambda: unified.append_shared_tensor(SharedTensor()), "empty SharedTensor"),
        (lambda: unified.append_shared_tensor(x), "got Tensor"),
        (lambda: unified.from_ipc_handle([(0, b"", [1])], None), "as share_ipc gave it"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
    for call, text in [(lambda: unified[[4]], "got 4"), (lambda: unified.size(2), "got 2")]:
        with pytest.raises(IndexError, match=text):
            call()
    assert_rows(unified[:], x, place)


@pytest.mark.gpu
@pytest.mark.usefixtures("two_gpus")
def test_each_gpu_of_a_group_reads_all_rows():
    x, ids = rows_of((11, 3)), torch.arange(11).flip(0)
    for groups, layout in [
        ([DeviceGroup(5, [1, 0])], {5: [(1, 3), (0, 4)]}),
        (None, {gpu: [(gpu, 7)] for gpu in range(hs.num_gpus())}),
    ]:
        feature = Feature(x, None, 0.7, groups)
        entries = feature.share_ipc()[4]
        assert {g: [(e[0], e[2][0]) for e in listed] for g, listed in entries.items()} == layout
        for gpu in (0, 1):
            twin = sent(feature)
            with torch.cuda.device(gpu):
                twin.lazy_init_with_ipc_handle()
            assert_rows(twin[ids.to("cuda:1")], x[ids], torch.device("cuda", gpu))
            assert (twin.device, twin._native_table().rows_on_gpu) == (gpu, 7)
    unified = UnifiedTensor(1)
    unified.init_from([x[:4], x[4:9], x[9:]], [0, 1, -1])
    assert_rows(unified[ids], x[ids], torch.device("cuda", 1))
    with pytest.raises(ValueError, match=r"device in \[0, \d+\), got 99"):
        Feature(x, device=99)


@pytest.mark.gpu
def test_a_feature_arrives_without_cuda_and_attaches_without_a_copy(simulator):
    feature = Feature(rows_of((8, 3)), None, 1.0)
    message = ForkingPickler.dumps(feature)
    before = simulator.counter("calls"), simulator.counter("allocations")
    twin = sent(pickle.loads(message))
    assert simulator.counter("calls") == before[0]
    twin.lazy_init_with_ipc_handle()
    assert simulator.counter("allocations") == before[1]
    feature._native_table()[2] = [-1, -1, -1]
    assert twin[2].tolist() == [-1, -1, -1]


@pytest.mark.gpu
def test_a_child_that_is_forked_after_cuda_started_reads_on_the_host():
    x = rows_of((8, 3))
    feature = Feature(x, None, 0.5)
    assert feature[0].is_cuda
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(feature[[7, 0]].numpy()))
    child.start()
    theirs.close()
    assert np.array_equal(ours.recv(), x[[7, 0]])
    child.join()
