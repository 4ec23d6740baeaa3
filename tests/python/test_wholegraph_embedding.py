"""pylibwholegraph's embeddings and optimizers, against their formulas in NumPy."""

import numpy as np
import pytest
import torch
from optimizer_oracle import Oracle
from wholegraph_embedding_support import (
    X,
    holding,
    on_layouts,
    run,
    stored_at,
    tables_of,
    values_of,
)
from wholegraph_support import assert_equal, refuses

import hopstore as hs
import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.binding import wholememory_binding as wmb

OPTIMIZERS = [
    ("sgd", {"weight_decay": 0.1}),
    ("adagrad", {"epsilon": 0.01}),
    ("rmsprop", {"alpha": 0.8, "weight_decay": 0.1}),
    ("adam", {}),
    ("adam", {"beta1": 0.7, "beta2": 0.9, "weight_decay": 0.2}),
    ("adam", {"adam_w": 1, "weight_decay": 0.2}),
]


def _lookups(step, rank):
    """Two of them, with repeats and negative ids. In each step one of three ranks has none."""
    rng = np.random.default_rng([step, rank])
    counts = [] if rank == step % 3 else [7, 3]
    return [
        (rng.integers(-1, len(X), n), rng.standard_normal((n, X.shape[1]), np.float32))
        for n in counts
    ]


def _without_negative_ids(lookups):
    return [(ids[ids >= 0], gradients[ids >= 0]) for ids, gradients in lookups]


def _rounded(values, dtype):
    return torch.from_numpy(values).to(dtype).float().numpy()


def _train(world, name, options, dtype=torch.float32, tolerance=1e-4, **layout):
    embedding = holding(world, dtype=dtype, **layout)
    oracle = Oracle(_rounded(X, dtype), name, options)
    optimizer = wg.create_wholememory_optimizer(embedding, name, options)
    for step in range(5):
        for ids, gradients in _lookups(step, world.get_rank()):
            embedding.add_gradients(ids.astype(np.int32) if step % 2 else ids, gradients)
        optimizer.step(lr := 0.1 / (step + 1))
        ranks = range(world.get_size())
        oracle.step([_without_negative_ids(_lookups(step, rank)) for rank in ranks], lr)
        oracle.tables["weight"] = _rounded(oracle.tables["weight"], dtype)
    found = tables_of(embedding, layout.get("round_robin_size", 0))
    assert list(found) == ["embedding_tensor", *list(oracle.tables)[1:]]
    for key, wanted in zip(found, oracle.tables.values(), strict=True):
        np.testing.assert_allclose(found[key], wanted, tolerance, tolerance / 10, err_msg=key)


def _optimizers(world):
    size = world.get_size()
    layouts = [
        {},
        {"location": "cpu", "round_robin_size": 3},
        {"embedding_entry_partition": [1] * (size - 1) + [len(X) + 1 - size]},
        {"round_robin_size": 2},
        {"location": "cpu", "kind": "hierarchy"},
        {"kind": "chunked" if world.native.num_hosts == 1 else "distributed"},
    ]
    for (name, options), layout in zip(OPTIMIZERS, layouts, strict=True):
        _train(world, name, options, **layout)
    _train(world, "adam", {}, torch.float16, 2e-3)
    _train(world, "sgd", {}, torch.bfloat16, 1e-2)


@on_layouts
def test_each_optimizer_follows_its_formula(hosts, device):
    run(hosts, device, _optimizers)


def _modules(world, device):
    size, embedding = world.get_size(), holding(world, round_robin_size=4)
    module, ids = wg.WholeMemoryEmbeddingModule(embedding), torch.tensor([9, 2, 9], device=device)
    assert not list(module.parameters())
    assert not embedding.need_grad() and not module(ids).requires_grad
    optimizer = wg.create_wholememory_optimizer([embedding], "sgd", {})
    assert embedding.need_grad() and optimizer.embeddings == [embedding]
    assert not module.eval()(ids).requires_grad
    with torch.no_grad():
        assert not module.train()(ids).requires_grad and not embedding.need_apply
    module(ids)
    optimizer.step(1.0)  # After a forward with no backward.

    rows, gradients = module(ids, torch.float64), torch.ones(3, 5, device=device).double()
    assert (rows.dtype, str(rows.device)) == (torch.float64, device)
    ids.fill_(0)
    rows.backward(gradients)
    embedding.add_gradients(ids, gradients)
    ids.fill_(1)
    gradients.fill_(100)
    assert_equal(embedding.gather([9, -1]), [X[9], 0 * X[9]])
    assert embedding.need_apply
    optimizer.step(0.5)
    optimizer.step(0.5)
    wanted = X.copy()
    wanted[[9, 2, 0]] -= 0.5 * size * np.array([[2], [1], [3]], np.float32)
    np.testing.assert_array_equal(values_of(embedding), wanted)
    assert not embedding.need_apply


@on_layouts
def test_a_step_applies_the_gradients_as_they_were_queued(hosts, device):
    run(hosts, device, _modules, device)


def _layouts(world):
    size, found = world.get_size(), []
    for block in 0, 3, 100:
        embedding = holding(world, round_robin_size=block)
        stored = embedding.get_embedding_tensor()
        assert (embedding.shape, embedding.dim(), stored.stride()) == (X.shape, 2, (8, 1))
        np.testing.assert_array_equal(values_of(embedding), X)
        refuses(IndexError, embedding.gather, [len(X)]).match(r"\[0, 23\).*got 23")
        if block:
            own, first = stored.get_local_tensor()
            ids = [i for i in range(len(X)) if i // block % size == world.get_rank()]
            assert_equal(own[: len(ids)], X[ids])
            assert not ids or first == stored_at(ids, len(X), block, size)[0]
    for dtype in torch.int8, torch.int64:
        embedding = holding(world, np.arange(21).reshape(7, 3), dtype=dtype)
        assert embedding.gather([6]).tolist() == [[18, 19, 20]]
        empty = wg.create_embedding(world, "distributed", "cpu", dtype, [0, 3], round_robin_size=2)
        assert empty.gather([]).dtype == dtype

    for dtype, block in (torch.float32, 0), (torch.float32, 7), (torch.float64, 0):
        torch.manual_seed(world.get_rank())
        options = {"random_init": True, "round_robin_size": block}
        found.append(
            values_of(wg.create_embedding(world, "distributed", "cuda", dtype, [90, 6], **options))
        )
    return found


@pytest.fixture(scope="module")
def first_values():
    return run([0], "cpu", _layouts)[0][0]


@on_layouts
def test_ids_and_first_values_do_not_depend_on_the_layout(hosts, device, first_values):
    bound = np.sqrt(6 / (90 + 6))
    assert -bound < first_values.min() < -0.95 * bound < 0.95 * bound < first_values.max() < bound
    for found in run(hosts, device, _layouts):
        np.testing.assert_array_equal(found, [first_values] * 3)


def _refusals(world):
    wrong = world.get_rank() == 1
    good = {"memory_type": "distributed", "memory_location": "cpu", "dtype": torch.float32}
    good |= {"sizes": X.shape}
    for changes, error, text in [
        ({"sizes": [23]}, AssertionError if wrong else hs.CommError, "2 sizes"),
        ({"sizes": [23, 0]}, ValueError, "1 or more columns"),
        ({"sizes": [22, 5]}, ValueError, "same shape"),
        ({"dtype": torch.bool}, ValueError, "bool"),
        ({"dtype": torch.int32, "random_init": True}, ValueError, "floats for random_init"),
        ({"random_init": True}, ValueError, "same random_init"),
        ({"round_robin_size": -1}, ValueError, "round_robin_size in"),
        ({"embedding_entry_partition": [1, 1]}, ValueError, "partition"),
        ({"cache_policy": "all"}, TypeError, "WholeMemoryCachePolicy"),
    ]:
        refuses(error, wg.create_embedding, world, **(good | changes if wrong else good)).match(
            text
        )
    with pytest.warns(UserWarning, match="round_robin_size is ignored"):
        cut = wg.create_embedding(
            world, **good, embedding_entry_partition=[3, 20], round_robin_size=2
        )
    assert cut.get_embedding_tensor().table.partition == (3, 20)

    embedding, integers = holding(world), wg.create_embedding(world, **good | {"dtype": torch.int8})
    attach = wg.create_wholememory_optimizer
    for arguments, error, text in [
        ((embedding, "lion", {}), ValueError, "'lion'"),
        ((embedding, "sgd", {"beta1": 0.5}), ValueError, "'beta1'"),
        ((embedding, "adam", {"beta1": 1}), ValueError, r"beta1 in \[0, 1\)"),
        ((embedding, "adam", {"beta1": 0.5}), ValueError, "same optimizer"),
        (([embedding, integers], "adam", {}), ValueError, "got int8"),
        (([embedding, embedding], "adam", {}), ValueError, "once"),
        ((X, "adam", {}), TypeError, "a WholeMemoryEmbedding"),
    ]:
        refuses(error, attach, *(arguments if wrong else (embedding, "adam", {}))).match(text)
        assert not embedding.need_grad()
    refuses(ValueError, embedding.apply_gradients, 0.1).match("with an optimizer")
    optimizer = attach(embedding, "sgd", {})
    refuses(ValueError, attach, embedding, "sgd", {}).match("without an optimizer")
    refuses(ValueError, embedding.get_optimizer_state, "m").match("got 'm'")

    if wrong:
        refuses(IndexError, embedding.add_gradients, [23], X[:1]).match("got 23")
        refuses(ValueError, embedding.add_gradients, [0], X[:2]).match(r"\(1, 5\)")
        refuses(ValueError, embedding.add_gradients, [0], [[1] * 5]).match("int64")
    else:
        embedding.add_gradients([22], X[22:])
    for lr, error in (float("nan"), ValueError), ("fast", TypeError):
        refuses(error, optimizer.step, lr if wrong else 1).match(str(lr))
    np.testing.assert_array_equal(values_of(embedding), X)
    optimizer.step(1)
    assert_equal(embedding.gather([22]), 0 * X[22:])
    if world.native.num_hosts > 1:
        refuses(IndexError, embedding.gather, [23 * wrong]).match("got 23")
        refuses(TypeError, embedding.gather, "no" if wrong else [0])


@pytest.mark.parametrize("hosts", [[0, 0], [0, 1]])
def test_what_is_wrong_on_one_rank_fails_on_all_and_changes_nothing(hosts):
    run(hosts, "cpu", _refusals)


def _lifetimes(world):
    embedding = holding(world)
    optimizer = wg.create_wholememory_optimizer(embedding, "adam", None)
    wg.destroy_wholememory_tensor(embedding.get_embedding_tensor())
    wg.destroy_wholememory_tensor(embedding.get_optimizer_state("m"))
    optimizer.step(0.1)
    state = embedding.get_optimizer_state("beta12t")
    view, _ = embedding.get_embedding_tensor().get_local_tensor()
    for _ in range(2):
        wg.destroy_embedding(embedding)
    assert embedding.wmb_embedding is None and wmb.py_get_wholememory_tensor_count() == 0
    assert_equal(view, X)
    for call, argument in (embedding.gather, [0]), (state.gather, [0]), (optimizer.step, 0.1):
        refuses(ValueError, call, argument).match("destroyed")
    wg.destroy_wholememory_optimizer(optimizer)
    refuses(ValueError, optimizer.step, 0.1).match("live optimizer")

    embedding = holding(world)
    wg.finalize()
    refuses(ValueError, embedding.gather, [0]).match("destroyed")


def test_destroy_frees_the_weights_and_the_state():
    run([0], "cpu", _lifetimes)
