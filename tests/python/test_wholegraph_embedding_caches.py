"""Cache policies: their rules, and that a cache holds rows and is never stale."""

import backends
import numpy as np
import pytest
from wholegraph_embedding_support import X, holding, run, stored_at, values_of
from wholegraph_support import refuses

import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.cugraph_pyg.tensor import DistEmbedding


def _rules(world):
    policy, builtin = wg.create_wholememory_cache_policy, wg.create_builtin_cache_policy
    alone = wg.get_local_device_communicator()
    for options in {"ratio": 1 / 513}, {"ratio": 1.01}, {"access_type": "w"}, {"memory_type": ""}:
        refuses(ValueError, policy, world, **options)
    good = ["all_devices", "distributed", "cpu", "ro", 0.5]
    for at in range(4):
        refuses(ValueError, builtin, *good[:at], "odd", *good[at + 1 :]).match("'odd'")
    assert builtin("none", *good[1:]) is None

    for kind, cache, text in [
        ("chunked", policy(world, memory_location="cpu"), "on the GPU"),
        ("chunked", policy(world, memory_type="continuous"), "not below"),
        ("distributed", builtin("local_node", *good[1:]), "not below"),  # Here that is the world.
        ("chunked", policy(alone, access_type="rw"), "read-only"),
        ("chunked", policy(alone, memory_type="distributed"), "continuous or chunked"),
    ]:
        refuses(ValueError, holding, world, kind=kind, cache_policy=cache).match(text)
    refuses(AssertionError, holding, world, kind="hierarchy", cache_policy=policy(alone))

    for cache in builtin(*good), builtin("local_device", *good[1:]):
        with pytest.warns(UserWarning, match="partition is ignored"):
            embedding = holding(world, cache_policy=cache, embedding_entry_partition=[1, 22])
        refuses(ValueError, wg.create_wholememory_optimizer, embedding, "sgd", {}).match(
            "read-write"
        )
        for _ in range(2):
            wg.destroy_wholememory_cache_policy(cache)
        refuses(ValueError, holding, world, cache_policy=cache).match("destroyed")
        embedding.writeback_all_cache()
        embedding.drop_all_cache()
        assert embedding.adjust_cache
        np.testing.assert_array_equal(values_of(embedding), X)
    plain = holding(world)
    plain.set_adjust_cache(True)
    assert not plain.adjust_cache


def test_policies_follow_wholegraphs_rules():
    run([0, 0], "cpu", _rules)


def _cached(embedding):
    return embedding.wmb_embedding.core.cached_rows


def _warm(embedding, wanted):
    """Checks the rows as they are now, and again from a cache."""
    for _ in range(2):
        np.testing.assert_array_equal(values_of(embedding), wanted)
    assert _cached(embedding) > 0
    embedding.get_embedding_tensor().get_comm().barrier()


def _writes(world, folder):
    size, spans_hosts = world.get_size(), world.native.num_hosts > 1
    for kind, block in ("all_devices", 0), ("all_devices", 3), ("local_device", 0):
        access = "rw" if kind == "all_devices" else "ro"
        cache = wg.create_builtin_cache_policy(kind, "distributed", "cpu", access, 1.0)
        embedding = holding(world, location="cpu", cache_policy=cache, round_robin_size=block)
        stored = embedding.get_embedding_tensor()
        embedding.save(folder / "x")
        embedding.set_adjust_cache(False)
        values_of(embedding)
        assert _cached(embedding) == 0
        embedding.set_adjust_cache(True)
        _warm(embedding, X)

        count = len(X) if world.get_rank() == 0 else 0
        stored.scatter(-X[:count], stored_at(range(count), len(X), block, size))
        _warm(embedding, -X)
        embedding.load(folder / "x")
        _warm(embedding, X)
        stored.get_local_tensor(host_view=True)[0].mul_(2)
        embedding.drop_all_cache()
        assert _cached(embedding) == 0
        _warm(embedding, 2 * X)
        if access == "ro":
            continue

        optimizer = wg.create_wholememory_optimizer(embedding, "sgd", {})
        for wanted in X, 0 * X:
            embedding.add_gradients(np.arange(count), X[:count])
            optimizer.step(1)
            assert (_cached(embedding) > 0) == spans_hosts  # A GPU's copies end with training.
            np.testing.assert_array_equal(values_of(embedding), wanted)
        embedding.load(folder / "x")
        np.testing.assert_array_equal(values_of(embedding), X)

    tensor = DistEmbedding(X, cache_policy=cache)
    tensor[:]
    assert _cached(tensor._embedding) > 0
    tensor[:] = -X
    _warm(tensor._embedding, -X)
    tensor.load_from_global_tensor(3 * X)
    _warm(tensor._embedding, 3 * X)
    tensor.load_from_local_tensor(np.array_split(X, size)[world.get_rank()])
    _warm(tensor._embedding, X)

    if spans_hosts:  # A step also reaches a cache that the table has of its own.
        cache = wg.create_builtin_cache_policy("all_devices", "distributed", "cpu", "rw", 1.0)
        embedding = holding(world, location="cpu", cache_policy=cache, pad_rows=False)
        table = embedding.get_embedding_tensor().table
        table.cache_remote("1MiB", np.arange(len(X)))
        optimizer = wg.create_wholememory_optimizer(embedding, "sgd", {})
        _warm(embedding, X)
        embedding.add_gradients(np.arange(count), X[:count])
        optimizer.step(1)
        assert not table[:].any()


@pytest.mark.parametrize(
    ("hosts", "device"),
    [
        ([0, 1, 0], "cpu"),
        pytest.param([0, 0], backends.GPU, marks=pytest.mark.gpu),
        pytest.param([0, 1], backends.GPU, marks=pytest.mark.gpu),
    ],
)
def test_a_cache_holds_rows_and_follows_every_write(hosts, device, tmp_path):
    run(hosts, device, _writes, tmp_path)
