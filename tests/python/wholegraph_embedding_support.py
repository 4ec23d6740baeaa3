"""What the tests of pylibwholegraph's embeddings share."""

import backends
import numpy as np
import pytest
import torch
from host_support import run_hosts
from rank_support import run_ranks
from wholegraph_support import hiding_gpus

import hopstore.compat.pylibwholegraph.torch as wg

# Neither the rows nor their bytes divide evenly.
X = np.random.default_rng(0).standard_normal((23, 5)).astype(np.float32)

# Each rank's host.
on_layouts = pytest.mark.parametrize(
    ("hosts", "device"),
    [
        pytest.param([0], "cpu", id="alone"),
        pytest.param([0, 0, 0], "cpu", id="ranks"),
        pytest.param([0, 1, 0], "cpu", id="hosts"),
        pytest.param([0], backends.GPU, id="gpu-alone", marks=pytest.mark.gpu),
        pytest.param([0, 0], backends.GPU, id="gpu-ranks", marks=pytest.mark.gpu),
        pytest.param([0, 1], backends.GPU, id="gpu-hosts", marks=pytest.mark.gpu),
    ],
)


def _with_world(_, work, *args):
    result = work(wg.get_global_communicator(), *args)
    wg.finalize()
    return result


def run(hosts, device, work, *args):
    """Returns each rank's `work(world, *args)`."""
    if max(hosts) == 0:
        return run_ranks(len(hosts), _with_world, work, *args, env=hiding_gpus(device))
    return run_hosts(hosts, _with_world, work, *args, env=hiding_gpus(device))


def stored_at(ids, count, block, ranks):
    """Where round robin keeps each id: blocks go to the ranks in turn, and rank 0 has the most."""
    if block == 0:
        return np.array(ids, np.int64)
    shares = [[i for i in range(count) if i // block % ranks == rank] for rank in range(ranks)]
    places = {
        i: r * len(shares[0]) + at for r, own in enumerate(shares) for at, i in enumerate(own)
    }
    return np.array([places[i] for i in ids], np.int64)


def holding(world, values=X, kind="distributed", location="cuda", dtype=torch.float32, **options):
    embedding = wg.create_embedding(world, kind, location, dtype, values.shape, **options)
    block = options.get("round_robin_size", 0)
    rows = stored_at(range(len(values)), len(values), block, world.get_size())
    embedding.get_embedding_tensor().scatter(torch.from_numpy(values), rows)
    world.barrier()
    return embedding


def values_of(embedding):
    rows = embedding.gather(torch.arange(embedding.shape[0]), force_dtype=torch.float32)
    return rows.cpu().numpy()


def tables_of(embedding, block=0):
    """The weights and each state, in id order."""
    count, ranks = embedding.shape[0], embedding.get_embedding_tensor().get_comm().get_size()
    rows = stored_at(range(count), count, block, ranks)
    found = {"embedding_tensor": values_of(embedding)}
    for name in embedding.get_optimizer_state_names():
        found[name] = embedding.get_optimizer_state(name).gather(rows).cpu().numpy()
    return found
