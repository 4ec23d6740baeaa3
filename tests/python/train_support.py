"""Shared by the tests of `hopstore train`."""

import json

import numpy as np
import pytest
import torch
from dataset_support import run
from torch_geometric.data import HeteroData

import hopstore as hs
from hopstore.io.writer import write_dataset


@pytest.fixture(scope="module", autouse=True)
def one_torch_thread():
    """For the files that import it. A second one mostly spins on models this small."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def result_of(*args):
    outcome = run(*args, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def fail_at_call(owner, name, number, failure):
    original, calls = getattr(owner, name), []

    def patched(*args, **kwargs):
        calls.append(None)
        return failure() if len(calls) == number else original(*args, **kwargs)

    setattr(owner, name, patched)
    return lambda: setattr(owner, name, original)


def no_room():
    raise MemoryError("No room.")


def films(num_movies=120):
    """Only its actors' features tell a movie's class. The other types are the awkward ones."""
    draw = torch.Generator().manual_seed(0)
    movies, actors, data = torch.arange(num_movies), torch.arange(30), HeteroData()
    data["actor"].x = (torch.eye(3)[actors % 3] * 1000).bfloat16()
    data["movie"].x = torch.rand(num_movies, 5, generator=draw).half() / 4
    data["movie"].y = movies % 3
    data["studio"].num_nodes = 4
    data["ghost"].x = torch.empty(0, 2)
    data["agent"].x = torch.rand(6, 2, 2, generator=draw, dtype=torch.float64)
    data["review"].x = torch.ones(2, 1)
    for key, (src, dst) in {
        ("agent", "represents", "actor"): (actors % 6, actors),
        ("actor", "acts_in", "movie"): (torch.cat([movies, movies + 3]) % 30, movies.repeat(2)),
        ("movie", "casts", "actor"): (movies, movies % 30),
        ("studio", "makes", "movie"): (movies[:3], movies[:3]),  # Most batches have no studio.
        ("ghost", "haunts", "movie"): (movies[:0], movies[:0]),
        ("actor", "directs", "movie"): (movies[:0], movies[:0]),
        ("movie", "gets", "review"): (movies[:2], movies[:2]),
    }.items():
        data[key].edge_index = torch.stack([src, dst])
    data["acts_in"].edge_weight = torch.arange(2.0 * num_movies) % 5
    data["casts"].time = -movies
    return data


def saved(data, folder):
    hs.save(data, folder / "films.hop")
    return folder / "films.hop"


def with_a_nan(folder):
    x = np.ones((40, 2))
    x[7] = np.nan  # Without edges, one rank alone meets it.
    graph, split = hs.Graph.from_edges([0], [0], num_nodes=40), {"train": np.arange(40)}
    write_dataset(folder / "nan.hop", graph, x=x, y=np.arange(40) % 2, split=split)
    return folder / "nan.hop"


def assert_one_message(per_rank):
    """Each of three ranks has a list of failed commands, with the text that rank 0 must print."""
    for (first, text), *others in zip(*per_rank, strict=True):
        assert (first.status, first.out, first.err.count("error: ")) == (2, "", 1), first
        assert text in first.err
        assert [outcome for outcome, _ in others] == [(2, "", "")] * 2
