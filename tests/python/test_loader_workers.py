"""Loaders whose hooks need torch's worker processes."""

import gc
import multiprocessing
import os
import signal
import time

import pytest
import torch
from epoch_support import OneEdgeEach, contents, data_of, make, plain_data, positions_of
from rank_support import CONTEXT, start_server

import hopstore as hs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(autouse=True)
def _no_worker_lingers():
    yield
    assert multiprocessing.active_children() == []


def note_worker(worker):
    os.environ["WORKER"] = str(worker)


def where(batch):
    return {
        "pid": os.getpid(),
        "worker": os.environ.get("WORKER"),
        "cores": os.sched_getaffinity(0),
        "threads": (torch.get_num_threads(), hs.get_num_threads()),
    }


def pids(loader):
    return {place["pid"] for place in loader}


def forked(kind="nodes", data=None, **options):
    return make(kind, data, **{"num_workers": 2, "worker_init_fn": note_worker} | options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("typed timed nodes", {"filter_per_worker": False}),
        ("typed links", {"persistent_workers": True, "prefetch_factor": 1}),
    ],
)
def test_processes_give_the_batches_of_threads(kind, options):
    threads = make(kind, shuffle=True, seed=0)
    processes = forked(kind, shuffle=True, seed=0, **options)
    for _ in range(2):
        assert contents(processes) == contents(threads)
    stats = processes.stats()
    assert stats["batches"] == 8 and min(stats["sample"], stats["gather"], stats["wait"]) > 0


@pytest.mark.gpu
def test_the_consumer_moves_the_workers_samples_to_the_gpu():
    start_server()
    options = {"num_workers": 1, "multiprocessing_context": CONTEXT, "seed": 0}
    batches = list(forked("typed links", device="cuda:0", **options))
    assert contents(batches) == contents(make("typed links", seed=0))
    assert {str(batch["item"].x.device) for batch in batches} == {"cuda:0"}


def test_workers_that_are_not_forked_get_the_loader_by_pickle():
    start_server()
    order = [[3, 1], [4], [1, 5]]
    loader = forked(
        "typed timed links",
        batch_sampler=(b for b in order),
        multiprocessing_context=CONTEXT,
        seed=0,
    )
    assert contents(loader) == contents(make("typed timed links", batch_sampler=order, seed=0))


@pytest.mark.parametrize("kind", ["links", "typed nodes"])
def test_a_foreign_sampler_draws_the_same_in_workers(kind):
    options = {"neighbor_sampler": OneEdgeEach(data_of(kind), permutes=True), "seed": 0}
    assert contents(make(kind, num_workers=2, **options)) == contents(make(kind, **options))


def draw(batch):
    return torch.rand(()).item()


def test_a_random_transform_draws_the_same_on_any_number_of_workers():
    one, two = (list(forked(transform=draw, num_workers=count, seed=0)) for count in (1, 2))
    assert one == two and len(set(one)) == 4


@pytest.mark.parametrize(
    ("options", "in_worker"),
    [
        ({}, False),
        ({"filter_per_worker": True}, True),
        ({"filter_per_worker": True, "num_workers": 0}, False),
        ({"neighbor_sampler": OneEdgeEach(plain_data())}, True),
        ({"worker_init_fn": note_worker, "filter_per_worker": False}, False),
    ],
)
def test_where_the_transform_runs(options, in_worker):
    loader = make("links", transform=where, **{"num_workers": 1} | options)
    assert (pids(loader) != {os.getpid()}) == in_worker


def test_workers_are_initialised_and_keep_to_their_cores():
    cores = sorted(os.sched_getaffinity(0))
    loader = forked(transform=where)
    with loader.enable_cpu_affinity([cores[-1], cores]):
        places = list(loader)
    assert [place["worker"] for place in places] == ["0", "1", "0", "1"]
    assert [place["cores"] for place in places[:2]] == [{cores[-1]}, set(cores)]
    assert {place["threads"] for place in places} == {(1, 1)}


def test_pygs_enable_multithreading_has_processes_only_while_it_lasts(monkeypatch):
    start_server()
    options = {"num_workers": 1, "multiprocessing_context": CONTEXT, "persistent_workers": True}
    loader = make("nodes", transform=where, **options)
    # PyG insists on these two. A real spawn would import torch again.
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setattr(torch.multiprocessing, "get_context", lambda: spawn)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with loader.enable_multithreading(2):
        assert {place["threads"] for place in loader} == {(2, 2)}
    assert pids(loader) == {os.getpid()}
    assert multiprocessing.active_children() == []


def test_gradients_reach_the_datas_tensors():
    data = plain_data()
    data.x.requires_grad_()
    batch = next(iter(forked(data=data, num_workers=1)))
    batch.x.sum().backward()
    assert data.x.grad[:, 0].nonzero().flatten().tolist() == sorted(batch.n_id.tolist())


def note_pid(batch):
    batch.pid = os.getpid()
    return batch


def test_persistent_workers_stay_until_the_data_changes_or_the_loader_is_dropped():
    data = plain_data()
    loader = forked(data=data, num_workers=1, persistent_workers=True, transform=note_pid)
    left = iter(loader)
    first = next(left).pid
    batches = list(loader)
    assert {batch.pid for batch in batches} == {first}
    assert positions_of(batches) == positions_of(make("nodes"))
    with pytest.raises(RuntimeError, match="one epoch at a time"):
        next(left)

    for change in (data.x.neg_, lambda: setattr(data, "edge_index", data.edge_index.flip(0))):
        change()
        for batch in loader:
            assert torch.equal(batch.x, data.x[batch.n_id])
            assert torch.equal(data.edge_index[:, batch.e_id], batch.n_id[batch.edge_index])


def test_workers_end_with_an_iterator_that_is_dropped_or_closed():
    loader = forked()
    for batches, end in ((0, None), (1, None), (1, "close")):
        epoch = iter(loader)
        assert len(multiprocessing.active_children()) == 2
        for _ in range(batches):
            next(epoch)
        if end is None:
            del epoch
        else:
            epoch.close()
        assert multiprocessing.active_children() == []


def fail_at_second(batch):
    if batch.input_id[0] == 4:
        raise KeyError("from the transform")
    if batch.input_id[0] > 4:
        time.sleep(600)
    return batch


def die(batch):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_workers_exception_reaches_the_loop_and_the_next_epoch_works(persistent, monkeypatch):
    loader, batches = forked(transform=fail_at_second, persistent_workers=persistent), []
    with pytest.raises(KeyError, match="from the transform") as caught:
        batches.extend(loader)
    assert (len(batches), multiprocessing.active_children()) == (1, []), caught
    loader.transform = None
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 3
    processes = multiprocessing.active_children()
    for process in processes:  # They must leave when they are told to.
        monkeypatch.setattr(process, "terminate", lambda: pytest.fail("It was not told."))
    del loader, caught
    gc.collect()  # The traceback is in a cycle with it.
    assert [process.exitcode for process in processes] == [0] * persistent * 2


def test_other_failures_end_the_epoch_and_its_workers():
    for options, error, text, done in [
        ({"worker_init_fn": [].pop}, IndexError, "pop from empty list", 0),
        ({"transform": lambda _: time.sleep(600), "timeout": 0.05}, TimeoutError, "=0.05", 0),
        ({"transform": lambda _: (n for n in ())}, TypeError, "cannot pickle", 0),
        ({"batch_sampler": [[0], [1], [14]]}, IndexError, "got 14", 2),
        ({"transform": die}, RuntimeError, "DataLoader worker", 0),
        ({"transform": lambda _: {}["a"], "filter_per_worker": False}, KeyError, "a", 0),
    ]:
        batches = []
        with pytest.raises(error, match=text) as caught:
            batches.extend(forked(num_workers=1, **options))
        assert len(batches) == done and multiprocessing.active_children() == [], caught


def test_persistent_workers_follow_writes_to_weights_in_shared_memory():
    data = plain_data()
    data.weight, odds = torch.ones(300).share_memory_(), torch.ones(40).share_memory_()
    options = {"seed": 0, "weight_attr": "weight", "neg_sampling": ("binary", 1, None, odds)}
    threads = make("links", data, **options)
    processes = make(
        "links", data, **options, num_workers=1, persistent_workers=True, worker_init_fn=abs
    )
    for zeroed in (torch.empty(0), data.weight, odds):
        zeroed[::2] = 0
        assert contents(processes) == contents(threads)
