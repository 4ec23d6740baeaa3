"""`state_dict` and `load_state_dict`."""

import copy
import io
import itertools

import pytest
import torch
from epoch_support import OneEdgeEach, content, contents, make, plain_data, positions_of
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, WeightedRandomSampler


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def generator(seed):
    return torch.Generator().manual_seed(seed)


class Unsized:
    def __iter__(self):
        for _ in range(3):
            yield torch.randint(14, (2,)).tolist()


# Each is given a number that differs between the run that saves and the run that loads.
ORDERS = {
    "seed": lambda run: {"shuffle": True, "seed": 2**64 - 1 - run},
    "torch": lambda run: {"shuffle": True, "drop_last": True},
    "generator": lambda run: {"shuffle": True, "generator": generator(run)},
    "sampler": lambda run: {"sampler": WeightedRandomSampler([1] * 14, 9), "seed": run},
    "sampler's generator": lambda run: {
        "sampler": RandomSampler(range(14), generator=generator(run))
    },
    "unsized": lambda run: {"batch_sampler": Unsized(), "seed": run},
    "foreign": lambda run: {"shuffle": True, "neighbor_sampler": OneEdgeEach(plain_data())},
}


def run_saving(loader, epochs):
    """Return each epoch's batches, and (epoch, batches done, state) for every place."""
    batches, states = [], []
    for epoch in range(epochs):
        batches.append([])
        states.append((epoch, 0, loader.state_dict()))
        running = iter(loader)
        states.append((epoch, 0, loader.state_dict()))
        for batch in running:
            batches[-1].append(content(batch))
            states.append((epoch, len(batches[-1]), loader.state_dict()))
    return batches, states


@pytest.mark.parametrize(
    ("kind", "order"),
    [("nodes", order) for order in ORDERS] + [("typed timed links", "torch")],
)
def test_every_place_resumes_with_the_same_batches_and_later_epochs(kind, order):
    torch.manual_seed(0)
    undisturbed = make(kind, **ORDERS[order](0))
    expected = [contents(undisturbed) for _ in range(3)]
    assert expected[0] != expected[1] != expected[2]
    torch.manual_seed(0)
    batches, states = run_saving(make(kind, **ORDERS[order](0)), 2)
    assert batches == expected[:2]

    torch.manual_seed(1)
    resumed = make(kind, **ORDERS[order](1))
    for epoch, done, state in states[: len(expected[0]) + 5]:
        resumed.load_state_dict(stored(state))
        running = iter(resumed)
        assert order == "unsized" or len(running) == len(expected[epoch]) - done
        assert contents(running) == expected[epoch][done:]
        assert contents(resumed) == expected[epoch + 1]


@pytest.mark.parametrize("order", ["torch", "sampler's generator"])
def test_a_run_may_stop_after_every_batch_and_change_its_workers(order):
    torch.manual_seed(0)
    loader = make("links", **ORDERS[order](0))
    state, batches = loader.state_dict(), []
    expected = contents(loader) + contents(loader)
    for run in range(1, len(expected) + 1):
        torch.manual_seed(run)
        workers = {"num_workers": run % 3} | ({"worker_init_fn": abs} if run == 2 else {})
        loader = make("links", **ORDERS[order](run), **workers)
        loader.load_state_dict(state)
        loader.load_state_dict(loader.state_dict())
        epochs = itertools.chain.from_iterable(itertools.repeat(loader))
        batches.append(content(next(epochs)))
        state = stored(loader.state_dict())
    assert batches == expected


def test_a_gpu_resumes_what_the_cpu_began(device):
    loader = make("typed links", shuffle=True)
    running = iter(loader)
    next(running)
    resumed = make("typed links", shuffle=True, device=device)
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(running)


@pytest.mark.parametrize("options", [{}, {"seed": 3}])
def test_a_loop_with_set_epoch_resumes(options):
    loader, expected = make("nodes", shuffle=True, **options), {}
    for epoch in (5, 7):
        loader.set_epoch(epoch)
        assert (loader.state_dict()["epoch"], loader.state_dict()["batches"]) == (epoch, None)
        expected[epoch] = contents(loader)
    loader.set_epoch(5)
    next(iter(loader))
    state = loader.state_dict()
    for epochs, first in (((5, 7, 5), 1), ((7, 5), 0)):
        resumed = make("nodes", shuffle=True, **options)
        resumed.load_state_dict(state)
        for epoch in epochs:
            resumed.set_epoch(epoch)
            assert contents(resumed) == expected[epoch][first:]
            first = 0


def test_with_torchs_state_restored_a_sampler_and_the_model_draw_as_before():
    def rest_of_run(loader, running):
        epochs = running, loader, loader
        return [(content(batch), torch.rand(()).item()) for epoch in epochs for batch in epoch]

    loader = make("nodes", sampler=RandomSampler(range(14)))
    running = iter(loader)
    next(running)
    state, random = loader.state_dict(), torch.get_rng_state()
    expected = rest_of_run(loader, running)

    torch.manual_seed(9)
    resumed = make("nodes", sampler=RandomSampler(range(14)))
    resumed.load_state_dict(state)
    torch.set_rng_state(random)
    assert rest_of_run(resumed, resumed) == expected


def test_one_ranks_state_resumes_every_distributed_sampler():
    def of_rank(rank, kind=DistributedSampler):
        return make("nodes", sampler=kind(range(14), 2, rank), batch_size=2, seed=0)

    first, second, resumed = of_rank(0), of_rank(1), of_rank(1)
    for loader in (first, second):
        loader.sampler.set_epoch(3)
    next(iter(first))
    resumed.load_state_dict(stored(first.state_dict()))
    assert contents(resumed) == contents(second)[1:]

    kind = type("Custom", (DistributedSampler,), {})
    with pytest.raises(ValueError, match=r"same sampler .*rank=1.*got .*rank=0"):
        of_rank(1, kind).load_state_dict(of_rank(0, kind).state_dict())


@pytest.mark.parametrize("length", [None, 14, 2**60])
def test_an_endless_sampler_resumes(length):
    class Endless:
        def __init__(self, seed):
            self.generator = generator(seed)

        def __iter__(self):
            for _ in range(100):
                yield from torch.randperm(14, generator=self.generator).tolist()
            raise AssertionError("It was run far ahead.")

        def __len__(self):
            return length  # None is the TypeError of a sampler without one.

    loader, resumed = (make("nodes", sampler=Endless(run), num_workers=1) for run in range(2))
    running = iter(loader)
    next(running), next(running)
    resumed.load_state_dict(stored(loader.state_dict()))
    assert contents(itertools.islice(resumed, 30)) == contents(itertools.islice(running, 30))


def test_the_state_of_a_batch_sampler_of_another_size_is_refused():
    sampler = DistributedSampler(range(14), 1, 0)
    one, other = (make("nodes", batch_sampler=BatchSampler(sampler, n, False)) for n in (2, 3))
    with pytest.raises(ValueError, match=r"same batch_size \(3\), got 2"):
        other.load_state_dict(one.state_dict())


@pytest.mark.parametrize("options", [{}, {"neighbor_sampler": OneEdgeEach(plain_data())}])
def test_a_batch_that_failed_or_was_closed_away_comes_again(options):
    def fail_at_third(batch):
        if batch.input_id[0] == 8:
            raise KeyError
        return batch

    loader = make("nodes", transform=fail_at_third, **options)
    running = iter(loader)
    with pytest.raises(KeyError):
        list(running)
    assert list(running) == []
    loader.transform = None
    loader.load_state_dict(loader.state_dict())
    running = iter(loader)
    assert positions_of([next(running)]) == [[8, 9, 10, 11]]
    running.close()
    assert list(running) == []
    loader.load_state_dict(loader.state_dict())
    assert positions_of(copy.deepcopy(loader)) == positions_of(loader) == [[12, 13]]


def test_a_samplers_failure_is_raised_by_state_dict_and_again_in_its_place():
    loader = make("nodes", batch_sampler=[[0]] * 5 + [[14]], num_workers=1, prefetch_factor=1)
    running, batches = iter(loader), []
    with pytest.raises(IndexError, match="got 14"):
        loader.state_dict()
    with pytest.raises(IndexError, match="got 14"):
        batches.extend(running)
    assert len(batches) == 5


def test_the_state_of_a_different_loader_is_refused_by_name_and_changes_nothing():
    loader = make("timed links", seed=0)
    expected = contents(copy.deepcopy(loader))
    running = iter(loader)
    next(running)
    before, pairs = loader.state_dict(), loader.edge_label_index
    for name, other in {
        "class": make("timed nodes"),
        "edge_label_index": make("timed links", edge_label_index=pairs.flip(0)),
        "seed times": make("timed links", edge_label_time=torch.arange(14)),
        "edge_type": make("typed timed links"),
        "num_neighbors": make("timed links", num_neighbors=[2, 3]),
        "temporal_strategy": make("timed links", temporal_strategy="last"),
        "neg_sampling": make("timed links", neg_sampling=("binary", 2)),
        "exclude_targets": make("timed links", exclude_targets=True),
        "batch_size": make("timed links", batch_size=5),
        "shuffle": make("timed links", shuffle=True),
        "drop_last": make("timed links", drop_last=True),
        "sampler": make("timed links", sampler=range(14)),
    }.items():
        with pytest.raises(ValueError, match=rf"\[load_state_dict\].* same {name} \("):
            loader.load_state_dict(other.state_dict())
    assert loader.state_dict() == before
    assert contents(running) == expected[1:]


def test_a_damaged_state_is_refused_and_changes_nothing():
    sampler = BatchSampler(RandomSampler(range(14), generator=generator(0)), 4, False)
    dealt, sampled = make("nodes"), make("nodes", batch_sampler=sampler)
    for loader, change, error, text in [
        (dealt, {"batches": 5}, ValueError, "at most 4 batches, got 5"),
        (dealt, {"batches": -1}, ValueError, "batches of 0 or more"),
        (dealt, {"epoch": 1.5}, TypeError, "epoch to be an integer"),
        (dealt, {"seed": None}, TypeError, "seed to be an integer"),
        (dealt, {"loader": 3}, ValueError, "what state_dict"),
        (sampled, {"positions": torch.tensor([14]), "sizes": [1]}, IndexError, "got 14"),
        (sampled, {"sizes": [1]}, ValueError, "sizes that sum to 10, got 1"),
        (sampled, {"sampler_generator": torch.ones(3)}, ValueError, "sampler's generator"),
    ]:
        next(iter(loader))
        state = loader.state_dict()
        with pytest.raises(error, match=text):
            loader.load_state_dict(state | change)
        assert repr(loader.state_dict()) == repr(state)
    with pytest.raises(ValueError, match=r"got the keys \['model'\]"):
        dealt.load_state_dict({"model": 1})
    with pytest.raises(TypeError, match="got a NoneType"):
        dealt.load_state_dict(None)
