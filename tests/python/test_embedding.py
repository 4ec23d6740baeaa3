"""`hopstore.nn.Embedding`, against the formulas and against torch's."""

import copy
import os
import signal

import numpy as np
import pytest
import torch
from backends import GPU, to_numpy
from host_support import run_hosts
from numpy.testing import assert_array_equal
from optimizer_oracle import CASES, Oracle
from rank_support import run_ranks

import hopstore as hs
from hopstore.nn import Embedding

DTYPES = "float32", "float16", "bfloat16"


def everything(table):
    return table[np.arange(len(table))]


def draw_lookups(rng, rows, dim):
    counts = rng.choice([0, 1, 3 * rows], size=rng.integers(3))
    return [
        (rng.integers(rows, size=count), rng.standard_normal((count, dim), np.float32))
        for count in counts
    ]


def check_steps(comm, kind, options, rows, dim, caller="cpu", cache=False, **where):
    """Every bit is the formula's, since the order of the sums is fixed."""
    rank, size = (0, 1) if comm is None else (comm.rank, comm.size)
    embedding = Embedding(rows, dim, kind, 0.05, comm, seed=1, **where, **options)
    if cache:
        embedding.weight.cache_remote("1MiB", np.arange(0, rows, 2))
    oracle, rng = Oracle(everything(embedding.weight), kind, options), np.random.default_rng(dim)
    for step in range(5):
        lookups = [draw_lookups(rng, rows, dim) for _ in range(size)]
        for turn in range(2):  # Across hosts all ranks look up equally often.
            own = lookups[rank][turn : turn + 1]
            ids = torch.from_numpy(own[0][0] if own else np.arange(0)).to(caller)
            found = embedding(ids, torch.float32)
            wanted = oracle.tables["weight"][to_numpy(ids)].astype(np.float32)
            assert_array_equal(to_numpy(found.detach()), wanted)
            if own:
                found.backward(torch.from_numpy(own[0][1]).to(caller))
        embedding.step(None if step % 2 else 0.01)
        oracle.step(lookups, 0.05 if step % 2 else 0.01)
    assert embedding.tables().keys() == oracle.tables.keys()
    for name, table in embedding.tables().items():
        assert_array_equal(everything(table), oracle.tables[name], err_msg=f"{kind} {name}")


@pytest.mark.parametrize(("kind", "options"), CASES)
@pytest.mark.parametrize(("dtype", "dim"), list(zip(DTYPES, (19, 1, 8), strict=True)))
def test_each_optimizer_follows_its_formula(backend, kind, options, dtype, dim):
    check_steps(None, kind, options, 23, dim, backend.device, device=backend.place, dtype=dtype)


def test_runs_that_cross_the_threads_blocks_are_summed_once():
    hs.set_num_threads(3)
    for rows in 2, 700:
        embedding = Embedding(rows, 300, "adam")
        oracle = Oracle(everything(embedding.weight), "adam", {})
        rng = np.random.default_rng(0)
        ids, gradients = rng.integers(rows, size=2000), rng.random((2000, 300), np.float32)
        embedding(ids).backward(torch.from_numpy(gradients))
        embedding.step()
        oracle.step([[(ids, gradients)]], 0.01)
        assert_array_equal(embedding.weight.whole(), oracle.tables["weight"])


def check_on_ranks(comm, device="cpu"):
    for number, (kind, options) in enumerate(CASES):
        rows = (23, 2)[number % 2]  # Some ranks own none of 2.
        partition = [0] * (comm.size - 1) + [rows] if number == 2 else None
        where = {"dtype": DTYPES[number % 3], "partition": partition, "device": device}
        caller = "cpu" if device == "cpu" or comm.rank == 0 else GPU
        check_steps(comm, kind, options, rows, 1 + number, caller, number > 3, **where)
    torch.manual_seed(comm.rank)  # Rank 0's counts.
    check_bad_steps(comm)
    return everything(Embedding(50, 3, comm=comm, device=device).weight)


def check_bad_steps(comm):
    state = torch.get_rng_state()
    one, other = (Embedding(9, 2, "sgd", 1, comm, std=0) for _ in range(2))
    is_odd = comm.rank == 1
    one([8]).sum().backward()
    with pytest.raises(ValueError, match="lr to be finite and 0 or more, got -1"):
        one.step(-1 if is_odd else 1)
    with pytest.raises(ValueError, match="same embedding and lr"):
        (other if is_odd else one).step()
    with pytest.raises(ValueError, match="same optimizer and parameters"):
        Embedding(9, 2, comm=comm, beta1=0.5 if is_odd else 0.9)
    with pytest.raises(ValueError, match="same seed"):
        Embedding(9, 2, comm=comm, seed=comm.rank)
    assert not everything(one.weight).any()
    one.step()
    assert everything(one.weight).tolist() == [[0, 0]] * 8 + [[-comm.size] * 2]
    torch.set_rng_state(state)


@pytest.mark.parametrize("hosts", [(0, 0), (0, 0, 0, 0), (0, 1, 0)])
def test_ranks_sum_in_order_and_start_from_the_values_of_one_process(hosts):
    torch.manual_seed(0)
    alone = Embedding(50, 3).weight.whole()
    is_one_host = len(set(hosts)) == 1
    found = (
        run_ranks(len(hosts), check_on_ranks) if is_one_host else run_hosts(hosts, check_on_ranks)
    )
    for values in found:
        assert_array_equal(values, alone)


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["pinned", GPU])
def test_ranks_train_rows_that_a_gpu_reads(place):
    run_ranks(2, check_on_ranks, place)
    run_hosts((0, 1), check_on_ranks, place, env={"HOPSTORE_NCCL_LIBRARY": "none"})


def _lose_a_rank(comm):
    embedding = Embedding(9, 2, comm=comm)
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(hs.CommError, match="rank 1"):
        embedding.step()


def test_a_step_names_a_rank_that_was_killed():
    run_ranks(2, _lose_a_rank, killed=[1])


@pytest.mark.parametrize(
    ("kind", "make"),
    [("sgd", torch.optim.SGD), ("adagrad", torch.optim.Adagrad), ("adam", torch.optim.SparseAdam)],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_repeated_ids_train_as_in_torch_and_other_rows_stay(kind, make):
    ours = Embedding(10, 4, kind, lr=0.01, seed=0)
    first = torch.from_numpy(ours.weight.whole()).clone()
    theirs = torch.nn.Embedding.from_pretrained(first.clone(), freeze=False, sparse=True)
    optimizer, ids = make(theirs.parameters(), lr=0.01), torch.tensor([1, 1, 4])
    for _ in range(5):
        optimizer.zero_grad()
        for module in ours, theirs:
            (module(ids) - 5).square().sum().backward()
        ours.step()
        optimizer.step()
    found = torch.from_numpy(ours.weight.whole())
    torch.testing.assert_close(found, theirs.weight.detach(), atol=1e-6, rtol=0)
    assert (found != first).any(1).nonzero().flatten().tolist() == [1, 4]


def test_first_values_depend_on_the_seed_and_the_row_alone(device):
    rows = to_numpy(Embedding(3000, 40, seed=7, std=0.5, device=device).weight)
    assert abs(rows.mean()) < 0.01 and rows.std() == pytest.approx(0.5, rel=0.01)
    assert np.abs(np.corrcoef(rows.T) - np.eye(40)).max() < 0.1
    assert len(np.unique(rows, axis=0)) == 3000
    half = Embedding(9, 40, "sgd", seed=7, std=0.5, dtype=torch.float16).weight.whole()
    assert_array_equal(half, rows[:9].astype(np.float16))
    assert (Embedding(9, 40, seed=8, std=0.5).weight.whole() != rows[:9]).any(1).all()


def test_it_is_a_module_without_parameters_that_takes_ids_of_any_shape():
    embedding = Embedding(6, 3, "sgd", lr=1, dtype="bfloat16", std=0)
    assert list(embedding.parameters()) == [] and "6, 3, optimizer='sgd'" in repr(embedding)
    ids = torch.tensor([[0, 5], [5, 2]], dtype=torch.int32)
    rows = embedding(ids)
    assert (rows.shape, rows.dtype) == ((2, 2, 3), torch.bfloat16)
    ids.zero_()  # The look-up has its own.
    (rows.sum() + embedding(torch.tensor(2)).sum()).backward()
    embedding([1])  # It gets no gradient.
    with torch.no_grad():
        assert not embedding([3]).requires_grad
    before, twin = embedding.weight.core.version, copy.deepcopy(embedding)
    embedding.step()
    embedding.step()
    assert embedding([0, 1, 2, 5])[:, 0].tolist() == [-1, 0, -2, -2]
    assert embedding.weight.core.version != before and not twin(range(6)).any()
    embedding([1]).sum().backward()
    embedding.zero_grad()
    embedding.step()
    assert not embedding([1]).any()


def test_gradients_are_its_own_and_it_can_be_frozen():
    embedding, other = Embedding(6, 3, "sgd", lr=1, std=0), torch.zeros(1, 3, requires_grad=True)
    (2 * torch.cat([embedding([1]), other])).sum().backward()
    other.grad.zero_()
    gradient = torch.ones(1, 3)
    embedding([2]).backward(gradient)
    gradient.zero_()
    embedding.gradients()[1].mul_(5)
    assert not embedding.requires_grad_(False)([3]).requires_grad
    embedding.step()
    assert embedding([1, 2])[:, 0].tolist() == [-2, -5]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"num_rows": -1}, ValueError, r"got \(-1, 2\)"),
        ({"dim": 0}, ValueError, r"got \(4, 0\)"),
        ({"dim": 2.0}, TypeError, "dim to be an integer"),
        ({"num_rows": 1 << 50}, MemoryError, "bytes"),
        ({"optimizer": "lion"}, ValueError, "sgd, adagrad, rmsprop, adam, got 'lion'"),
        ({"optimizer": "sgd", "beta1": 0.5}, ValueError, r"\(weight_decay\), got 'beta1'"),
        ({"beta2": 1}, ValueError, r"beta2 in \[0, 1\), got 1"),
        ({"epsilon": "small"}, TypeError, "epsilon to be a number"),
        ({"lr": float("nan")}, ValueError, "lr to be finite"),
        ({"dtype": "int32"}, TypeError, "got int32"),
        ({"comm": 2}, TypeError, "comm to come from"),
        ({"partition": [4]}, ValueError, "comm to be set"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, text):
    with pytest.raises(error, match=text):
        Embedding(**{"num_rows": 4, "dim": 2} | arguments)


def test_bad_ids_are_refused():
    with pytest.raises(IndexError, match=r"\[0, 4\).*got 4"):
        Embedding(4, 2)(torch.tensor([4]))
    with pytest.raises(TypeError, match="integer"):
        Embedding(4, 2)(torch.tensor([1.0]))
