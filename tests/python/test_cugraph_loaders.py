"""cugraph_pyg's GraphStore, loaders and samplers, on real ranks, against the native loaders."""

import inspect
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from rank_support import run_ranks
from store_support import EDGE, in_layout, on_few_ranks, own_rows, without_gpu
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, EdgeAttr, HeteroData
from torch_geometric.sampler import EdgeSamplerInput, NodeSamplerInput
from typed_support import plain

import hopstore.compat
from hopstore import pyg
from hopstore.compat.cugraph_pyg.data import FeatureStore, GraphStore
from hopstore.compat.cugraph_pyg.loader import (
    LinkLoader,
    LinkNeighborLoader,
    NeighborLoader,
    NodeLoader,
)
from hopstore.compat.cugraph_pyg.sampler import (
    BaseSampler,
    DistributedNeighborSampler,
    SampleIterator,
)
from hopstore.compat.cugraph_pyg.tensor import DistMatrix, DistTensor, empty

# As many edges as nodes, so that only a feature's group tells what it is of.
EDGES = torch.tensor([[3, 1, 2, 4, 0, 2, 2, 0, 5, 9, 1], [1, 0, 0, 3, 2, 1, 1, 0, 3, 1, 2]])
IDS = torch.arange(11)
WRITES = ("author", "writes", "paper")


def own(comm, whole):
    return torch.from_numpy(own_rows(comm, whole.numpy()))


def papers(comm, location="cpu"):
    features, graphs = FeatureStore(), GraphStore(location)
    edges = own(comm, EDGES.T).T.int()
    graphs[EDGE, "coo"] = edges if edges.numel() else empty(dim=2)
    features["paper", "x"] = own(comm, IDS * 2.0)
    features[EDGE, "bias"] = own(comm, IDS % 3 * 1.0)
    features[EDGE, "time"] = own(comm, IDS % 4)
    return features, graphs


def _graph_store(comm, device):
    store, sizes = GraphStore(is_multi_gpu=True), {1: [11], 2: [6, 5], 3: [4, 4, 3]}[comm.size]
    share = EDGES.split(sizes, dim=1)[comm.rank]
    assert store.is_multi_gpu == (comm.size > 1)
    mine = own(comm, EDGES.T).T
    whole = DistMatrix(tuple(EDGES)), [DistTensor(ids) for ids in EDGES]
    for form in mine, mine.numpy(), list(mine), *whole:
        assert store.put_edge_index(form, WRITES, "coo", True, (12, 4)) is True
        got = store[WRITES, "coo"]
        assert type(got) is EdgeIndex and got.sparse_size() == (12, 4)
        assert str(got.as_tensor().device) == device and got.as_tensor().tolist() == share.tolist()
    for layout in ("csr", "csc"):
        expected = [part.tolist() for part in in_layout(share, layout, (12, 4))[0]]
        assert [part.tolist() for part in store[WRITES, layout]] == expected
        if device == "cpu":
            pointer = getattr(store, layout)(store=True)[layout == "csc"][WRITES]
            assert pointer.tolist() == expected[layout == "csc"]
        with pytest.raises(ValueError, match="'coo'"):
            store[WRITES, layout] = [0], [0]
    store[EDGE, "coo"] = mine
    assert store.get_all_edge_attrs() == [
        EdgeAttr(WRITES, "coo", size=(12, 4)),
        EdgeAttr(EDGE, "coo"),
    ]
    assert not store.is_homogeneous
    assert [store.remove_edge_index(WRITES, "coo") for _ in range(2)] == [True, False]
    assert store.is_homogeneous
    with pytest.raises(KeyError, match="not found"):
        store[WRITES, "coo"]

    features = FeatureStore()
    features[EDGE, "bias"], features[EDGE, "bad"] = (
        own(comm, (IDS == 2) * 1.0),
        own(comm, -IDS * 1.0),
    )
    for options, kind, text in [
        ({"weight_attr": "bias"}, TypeError, "a feature store"),
        ({"weight_attr": (features, "none")}, ValueError, "'none'"),
        ({"weight_attr": (features, "bad")}, ValueError, "weight_attr 'bad'"),
        ({"time_attr": (features, "bias")}, TypeError, "time_attr 'bias'"),
    ]:
        with pytest.raises(kind, match=rf"\[finalize\].*{text}"):
            store.finalize(**options)
    assert store.finalize(weight_attr=(features, "bias")) is store
    for call, kind in [
        (store.finalize, RuntimeError),
        (lambda: store.put_edge_index(mine, EDGE, "coo"), NotImplementedError),
        (lambda: store.remove_edge_index(EDGE, "coo"), NotImplementedError),
        (lambda: store[EDGE, "coo"], AttributeError),
    ]:
        with pytest.raises(kind):
            call()
    (batch,) = NeighborLoader((HeteroData(), store), [3], [0], weight_attr="bias")
    assert type(batch) is Data and batch.e_id.tolist() == [2] and batch.num_nodes == 2


def _loaders(comm, device):
    stores = features, graphs = papers(comm, "cuda" if device != "cpu" else "cpu")
    data = Data(IDS * 2.0, EDGES, edge_bias=IDS % 3 * 1.0, edge_time=IDS % 4, num_nodes=11)
    seeds, pairs = IDS[comm.rank :: comm.size], EDGES[:, comm.rank :: comm.size]

    def same(loader, native, *args, **options):
        expected = native(data, *args, batch_size=loader.batch_size, seed=5 + comm.rank, **options)
        assert len(loader) == len(expected)
        for batch, reference in zip(loader, expected, strict=True):
            assert type(batch) is Data and str(batch.x.device) == str(batch.n_id.device) == device
            batch.edge_bias, batch.edge_time = batch.pop("bias"), batch.pop("time")
            assert plain(batch) == plain(reference)

    def nodes(*args, **options):
        return NeighborLoader(stores, *args, seed=5, **options)

    def links(*args, **options):
        return LinkNeighborLoader(stores, *args, seed=5, **options)

    mask = torch.isin(IDS, seeds)
    for given, equal in [(seeds, seeds), (("paper", mask), mask), ("paper", None), (None, None)]:
        same(nodes([2, 1], given), pyg.NeighborLoader, [2, 1], equal)
    options = {"replace": True, "disjoint": True, "shuffle": True}
    loader = nodes({EDGE: [3]}, seeds, weight_attr="bias", batch_size=3, **options)
    same(loader, pyg.NeighborLoader, [3], seeds, weight_attr="edge_bias", **options)
    options = {"edge_label": seeds * 1.0, "neg_sampling": ("binary", 2)}
    for given in pairs, (EDGE, pairs), (None, pairs):
        same(links([2], given, **options), pyg.LinkNeighborLoader, [2], pairs, **options)
    share = torch.tensor(np.array_split(EDGES.numpy(), comm.size, axis=1)[comm.rank])
    for given in None, EDGE, (EDGE, None):
        loader = links([2], given, neg_sampling="triplet")
        same(loader, pyg.LinkNeighborLoader, [2], share, neg_sampling="triplet")

    features["paper", "time"] = own(comm, IDS % 3)  # It gives the seeds their times.
    with pytest.warns(UserWarning, match="monotonically_decreasing") as caught:
        loaders = (
            nodes([2, 2], seeds, time_attr="time"),
            links([2], pairs, None, seeds, time_attr="time"),
        )
    assert [w.filename for w in caught] == [__file__] * 2
    same(loaders[0], pyg.NeighborLoader, [2, 2], seeds, seeds % 3, time_attr="edge_time")
    same(loaders[1], pyg.LinkNeighborLoader, [2], pairs, None, seeds, time_attr="edge_time")

    torch.manual_seed(0)  # On every rank.
    loader = NeighborLoader(stores, [1], [1] * 60, batch_size=60)
    epochs = [next(iter(loader)).e_id.tolist() for _ in range(2)]
    torch.manual_seed(0)
    assert next(iter(loader)).e_id.tolist() == epochs[0] != epochs[1]

    graphs[WRITES, "coo", False, (3, 11)] = [[2], [0]] if comm.rank == 0 else empty(dim=2)
    with pytest.raises(ValueError, match="Make a new loader"):
        iter(loader)
    (batch,) = nodes({WRITES: [-1, 0]}, ("paper", [0]))
    assert type(batch) is HeteroData and batch["author"].n_id.tolist() == [2]
    assert batch["paper"].x.tolist() == [0] and batch[EDGE].num_sampled_edges == [0, 0]
    assert batch[EDGE].edge_index.dtype == torch.long
    (batch,) = links([-1], (WRITES, torch.tensor([[1], [3]])))
    assert batch["paper"].n_id.tolist() == [3, 4, 5] and batch[EDGE].bias.tolist() == [0, 2]
    return epochs[0]


def _both(comm, device):
    _graph_store(comm, device)
    return _loaders(comm, device)


@on_few_ranks
def test_ranks_share_the_stores_and_each_has_its_own_seeds_and_draws(size, device):
    draws = run_ranks(size, _both, device, env=without_gpu(device))
    assert len(set(map(tuple, draws))) == size


def _options(comm):
    stores = papers(comm)
    timed = {"time_attr": "time", "input_time": IDS}
    for data, options, kind, text in [
        (Data(), {}, NotImplementedError, "cugraph_pyg GraphStore"),
        ((stores[0], pyg.GraphStore()), {}, NotImplementedError, "cugraph_pyg GraphStore"),
        (stores, {"neighbor_sampler": object()}, ValueError, "neighbor_sampler"),
        (stores, {"compression": "CSC"}, ValueError, "'CSC'"),
        (stores, {"drop_last": True}, ValueError, r"\(16\) seeds.*got 11"),
        (stores, {"input_nodes": "author"}, ValueError, "'author'"),
        (stores, {"num_neighbors": {WRITES: [1]}}, ValueError, "writes"),
        (stores, {"temporal_comparison": "earlier"}, ValueError, "'earlier'"),
        (
            stores,
            {"temporal_comparison": "monotonically_decreasing", **timed},
            NotImplementedError,
            "one hop",
        ),
        (
            stores,
            {"temporal_comparison": "strictly_increasing", **timed},
            NotImplementedError,
            "strictly_inc",
        ),
        (stores, {"temporal_comparison": "last", **timed}, NotImplementedError, "'last'"),
    ]:
        with pytest.raises(kind, match=rf"\[NeighborLoader\].*{text}"):
            NeighborLoader(data, **{"num_neighbors": [1, 1], **options})
    with pytest.raises(ValueError, match="'disk'"):
        GraphStore("disk")
    with pytest.warns(UserWarning, match="default"), pytest.raises(ValueError, match="input_time"):
        NeighborLoader(stores, [1], time_attr="time")
    for kind, options, text in [
        (NeighborLoader, {"directory": "samples"}, "ignored: directory"),
        (NeighborLoader, {"is_sorted": True}, "is_sorted is ignored"),
        (LinkNeighborLoader, {"edge_label_time": IDS}, "both time_attr and"),
    ]:
        with pytest.warns(UserWarning, match=text):
            assert "batch" not in next(iter(kind(stores, [1], **options)))

    warnings.simplefilter("error", UserWarning)
    options = {"time_attr": "time", "temporal_comparison": "monotonically_decreasing"}
    (batch,) = NeighborLoader(stores, [-1], [0], [2], compression="CSR", **options)
    assert batch.time.tolist() == [1, 2]
    loader = NeighborLoader(stores, [-1], [0], transform=Data.to_dict, local_seeds_per_call=9)
    assert next(iter(loader))["x"].tolist() == [0, 2, 4] and isinstance(loader, NodeLoader)
    assert next(iter(pickle.loads(pickle.dumps(loader))))["x"].tolist() == [0, 2, 4]


def _samplers(comm):
    stores = features, graphs = papers(comm)
    with pytest.raises(ValueError, match=r"finalize\(weight_attr"):
        DistributedNeighborSampler(graphs._graph, biased=True)
    graphs.finalize((features, "bias"))
    inner = DistributedNeighborSampler(graphs._graph, fanout=[9], biased=True)
    sampler, options = BaseSampler(inner, stores, 4), {"weight_attr": "bias", "batch_size": 4}

    expected = list(map(plain, NeighborLoader(stores, [9], **options)))
    samples = sampler.sample_from_nodes(NodeSamplerInput(None, IDS, input_type="paper"))
    for batches in NodeLoader(stores, sampler), SampleIterator(stores, samples):
        assert list(map(plain, batches)) == expected
    expected = list(map(plain, LinkNeighborLoader(stores, [9], EDGES, IDS, **options)))
    samples = sampler.sample_from_edges(EdgeSamplerInput(None, *EDGES, IDS, input_type=EDGE))
    for batches in LinkLoader(stores, sampler, EDGES, IDS), SampleIterator(stores, samples):
        assert list(map(plain, batches)) == expected

    mine = type("Mine", (BaseSampler,), {"sample_from_nodes": lambda *_: []})(inner, stores)
    for call, kind in [
        (lambda: NodeLoader(stores, mine), NotImplementedError),
        (lambda: NodeLoader(papers(comm), sampler), ValueError),
        (lambda: inner.sample_from_nodes(IDS), NotImplementedError),
        (
            lambda: DistributedNeighborSampler(graphs, deduplicate_sources=False),
            NotImplementedError,
        ),
        (lambda: next(SampleIterator(stores, [Data()])), ValueError),
    ]:
        with pytest.raises(kind):
            call()


@pytest.mark.parametrize("work", [_options, _samplers])
def test_each_option_and_sampler_works_warns_or_is_refused(work):
    run_ranks(1, work, env=without_gpu())


def test_the_loaders_have_upstreams_parameters():
    def shown(kind):
        every = inspect.signature(kind).parameters.values()
        return " ".join(
            p.name + ("" if p.default in (None, p.empty) else f"={p.default}") for p in every
        )

    how = "replace=False subgraph_type=directional disjoint=False temporal_strategy=uniform"
    hooks, labels = (
        "transform transform_sampler_output",
        "edge_label_index edge_label edge_label_time",
    )
    negatives = "neg_sampling neg_sampling_ratio"
    rest = (
        f"time_attr weight_attr {hooks} is_sorted=False filter_per_worker neighbor_sampler "
        "directed=True batch_size=16 compression local_seeds_per_call temporal_comparison kwargs"
    )
    base = (
        f"{hooks} filter_per_worker custom_cls input_id batch_size=1 shuffle=False drop_last=False"
    )
    assert shown(NeighborLoader) == f"data num_neighbors input_nodes input_time {how} {rest}"
    assert shown(LinkNeighborLoader) == f"data num_neighbors {labels} {how} {negatives} {rest}"
    assert shown(NodeLoader) == f"data node_sampler input_nodes input_time {base} kwargs"
    assert shown(LinkLoader) == f"data link_sampler {labels} {negatives} {base} kwargs"


def _script(comm):
    """Trains by upstream's names. A node's class is a feature of its one neighbour alone."""
    assert "cugraph_pyg" not in sys.modules
    hopstore.compat.install()
    import cugraph_pyg
    import torch.distributed as dist
    from cugraph_pyg.loader.neighbor_loader import NeighborLoader
    from torch_geometric.nn import SAGEConv

    torch.manual_seed(0)
    labels, ids = torch.randint(2, (64,)), torch.arange(64)
    mine = ids.tensor_split(dist.get_world_size())[dist.get_rank()]
    graph_store, feature_store = cugraph_pyg.data.GraphStore(), cugraph_pyg.data.FeatureStore()
    graph_store[("n", "to", "n"), "coo", False, (64, 64)] = torch.stack([(mine + 1) % 64, mine])
    feature_store["n", "x", None] = torch.eye(2)[labels[mine - 1]]
    feature_store["n", "y", None] = labels[mine]
    loader = NeighborLoader((feature_store, graph_store), [5], input_nodes=mine, shuffle=True)
    model = SAGEConv(2, 2)
    for _ in range(8):
        correct = 0
        for batch in loader:
            out, y = (
                model(batch.x, batch.edge_index)[: batch.batch_size],
                batch.y[: batch.batch_size],
            )
            torch.nn.functional.cross_entropy(out, y).backward()
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
                parameter.data -= parameter.grad
            model.zero_grad()
            correct += int((out.argmax(1) == y).sum())
    return correct


def test_a_script_for_upstream_trains_on_two_ranks():
    assert run_ranks(2, _script, group=True, env=without_gpu()) == [32, 32]
