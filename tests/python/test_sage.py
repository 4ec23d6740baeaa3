"""`hopstore.nn`'s aggregation and GraphSAGE, against PyG's."""

import copy

import pytest
import torch
from loader_support import random_data
from torch.testing import assert_close
from torch_geometric import nn as theirs
from torch_geometric import transforms
from torch_geometric.data import Batch, Data

from hopstore.nn import Embedding, GraphSAGE, SortedEdges, aggregate, layer_edges, linears
from hopstore.pyg import LinkNeighborLoader, NeighborLoader


def first_batch(fanouts, data=None, **options):
    seeds, data = torch.tensor([4, 4, 9, 70, 150]), data or random_data(200, 700)
    return next(iter(NeighborLoader(data, fanouts, seeds, batch_size=5, seed=0, **options)))


def twins(layers, out_channels=3, device="cpu"):
    torch.manual_seed(0)
    ours, reference = (
        GraphSAGE(5, 16, layers, out_channels),
        theirs.GraphSAGE(5, 16, layers, out_channels),
    )
    assert list(ours.state_dict()) == list(reference.state_dict())
    ours.load_state_dict(reference.state_dict())
    return ours.to(device), reference


def assert_like_pyg(ours, reference, batch, plain):
    logits, wanted = ours(batch).cpu(), reference(plain.x.float(), plain.edge_index.long())[:5]
    assert_close(logits, wanted, atol=1e-5, rtol=0)
    for out in logits, wanted:
        out.sin().sum().backward()
    for one, other in zip(ours.parameters(), reference.parameters(), strict=True):
        assert_close(one.grad.cpu(), other.grad, atol=1e-5, rtol=1e-4)


@pytest.fixture(params=[4096, 7], ids=["whole", "in blocks"])
def block_rows(request, monkeypatch):
    monkeypatch.setattr(linears, "_BLOCK_ROWS", request.param)


@pytest.mark.parametrize(
    ("layers", "fanouts", "fuse"),
    [
        (3, [4, 3, 2], None),
        (3, [4, 3, 2], "mean"),
        (1, [-1], "mean"),
        (2, [4, 3, 2], "mean"),
        (2, [4, 3, 2], None),
        (3, [4], None),
        (2, [0, 0], "mean"),
    ],
)
def test_logits_and_gradients_are_pygs(device, block_rows, layers, fanouts, fuse):
    batch = first_batch(fanouts, fuse=fuse, device=device)
    assert_like_pyg(*twins(layers, device=device), batch, first_batch(fanouts))


@pytest.mark.parametrize(
    "options",
    [
        {"disjoint": True},
        {"subgraph_type": "induced"},
        {"subgraph_type": "bidirectional"},
        {"transform": transforms.AddSelfLoops()},
        {"transform": lambda batch: batch.update({"edge_index": batch.edge_index.flip(0)})},
        {"transform": lambda batch: batch.update({"edge_index": batch.edge_index.flip(1).int()})},
        {"transform": lambda batch: batch.update({"x": batch.x.half()})},
    ],
)
def test_other_subgraphs_and_changed_batches_give_pygs_logits_too(options):
    batch = first_batch([4, 3], **options)
    assert_like_pyg(*twins(2, out_channels=None), batch, batch)


def test_a_whole_graph_gives_every_node_its_logits():
    (ours, reference), data = twins(2), random_data()
    assert_close(ours(data), reference(data.x, data.edge_index), atol=1e-5, rtol=0)


def test_so_does_a_batch_of_graphs_whatever_its_attributes():
    (ours, reference), data = twins(2), random_data(x_mean=torch.zeros(200, 5))
    graphs, sample = Batch.from_data_list([data, data]), first_batch([4, 3], data)
    assert_close(ours(graphs), reference(graphs.x, graphs.edge_index), atol=1e-5, rtol=0)
    sample.num_sampled_nodes = torch.tensor(sample.num_sampled_nodes)
    assert_like_pyg(ours, reference, sample, sample)


def test_a_link_batch_gets_a_row_for_each_end():
    (ours, reference), options = twins(2), {"batch_size": 9, "seed": 0, "neg_sampling": "binary"}
    fused, plain = (
        next(iter(LinkNeighborLoader(random_data(), [4, 3], fuse=fuse, **options)))
        for fuse in ("mean", None)
    )
    wanted = reference(plain.x, plain.edge_index)[plain.edge_label_index]
    assert_close(ours(fused)[fused.edge_label_index], wanted, atol=1e-5, rtol=0)


def test_a_batch_of_many_blocks_has_pygs_gradients():
    data = random_data(30_000, 1_200_000)
    batch, plain = (first_batch([40, 40, 2], data, fuse=f, disjoint=True) for f in ("mean", None))
    assert len(batch.x) > linears._BLOCK_ROWS
    assert_like_pyg(*twins(3), batch, plain)


def test_each_layer_computes_only_what_the_next_reads():
    batch, (model, _), seen = first_batch([4, 3, 2]), twins(3), []
    for conv in model.convs:
        conv.register_forward_hook(lambda _, inputs, out: seen.append(len(out)))
    model(batch)
    assert seen == [sum(batch.num_sampled_nodes[:k]) for k in (3, 2, 1)]
    assert [edges.num_targets for edges in layer_edges(batch, 3)] == seen


def test_embeddings_train_through_it(block_rows):
    (ours, reference), batch = twins(2), first_batch([4, 3])
    embedding = Embedding(200, 5, "sgd", lr=1)
    rows = torch.from_numpy(embedding.weight.whole()).clone().requires_grad_()
    ours(batch, embedding(batch.n_id)).square().sum().backward()
    reference(rows[batch.n_id], batch.edge_index)[:5].square().sum().backward()
    embedding.step()
    assert_close(torch.from_numpy(embedding.weight.whole()), (rows - rows.grad).detach())


def test_dropout_is_for_training_alone(block_rows):
    model, batch = GraphSAGE(5, 16, 2, 3, dropout=0.5), first_batch([4, 3])
    assert not torch.equal(model(batch), model(batch))
    assert torch.equal(model.eval()(batch), model(batch))


def test_it_works_under_autocast_and_in_double(block_rows):
    (model, _), batch = twins(2), first_batch([4, 3], fuse="mean")
    wanted = model(batch)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(batch)
    logits.sum().backward()
    assert logits.dtype == torch.bfloat16
    assert_close(logits.float(), wanted, atol=0.05, rtol=0)
    assert_close(copy.deepcopy(model).double()(batch).float(), wanted)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_aggregation_and_its_gradients_are_those_of_a_scatter(device, reduce, has_weights):
    draw = torch.Generator().manual_seed(0)
    index = torch.randint(12, (2, 30), generator=draw)
    index = torch.cat([index, index[:, :4]], dim=1)  # Repeats, whose maxima tie.
    x = torch.randn(12, 2, 3, generator=draw, dtype=torch.float64).requires_grad_()
    weights = torch.randn(34, generator=draw, dtype=torch.float64).requires_grad_()
    terms = x[index[0]] * (weights.view(-1, 1, 1) if has_weights else 1)
    kind, targets = reduce.replace("max", "amax"), index[1].view(-1, 1, 1).expand_as(terms)
    wanted = torch.zeros_like(x).scatter_reduce(0, targets, terms, kind, include_self=False)[:9]

    edges = SortedEdges(index.to(device), 9)
    factors = weights.to(device)[edges.positions] if has_weights else None
    found = aggregate(x.to(device), edges, reduce, factors).cpu()
    assert_close(found, wanted)
    inputs = [x, weights][: 1 + has_weights]
    assert_close(*(torch.autograd.grad(out.sin().sum(), inputs) for out in (found, wanted)))


def test_bad_arguments_are_refused():
    model, batch = GraphSAGE(5, 4, 3), first_batch([2, 2], fuse="mean")
    edges = SortedEdges(torch.tensor([[7], [0]]), 1)
    loops = first_batch([2, 2, 2], fuse="mean", transform=transforms.AddSelfLoops())
    for error, text, call in [
        (ValueError, r"hop for each layer \(3\).*got 2 hops", lambda: model(batch)),
        (ValueError, "edges were changed", lambda: model(loops)),
        (ValueError, "a row of x for each node", lambda: model(batch, batch.x)),
        (ValueError, r"\[nodes, 5\], got \[3, 4\]", lambda: model(batch, torch.ones(3, 4))),
        (TypeError, "one edge_index, got a Tensor", lambda: model(batch.x)),
        (ValueError, "in_channels of 1 or more, got -1", lambda: GraphSAGE(-1, 4, 2)),
        (ValueError, "dropout", lambda: GraphSAGE(1, 4, 2, dropout=2)),
        (IndexError, r"\[0, 3\).*got 7", lambda: aggregate(torch.ones(3, 2), edges)),
        (TypeError, "floats, got torch.int64", lambda: aggregate(torch.arange(9), edges)),
        (TypeError, "SortedEdges", lambda: aggregate(batch.x, batch.edge_index)),
        (IndexError, "got 2", lambda: model(Data(torch.ones(2, 5), torch.tensor([[0], [2]])))),
        (IndexError, "got -1", lambda: SortedEdges(torch.tensor([[0], [-1]]), 1)),
        (ValueError, r"got \[3\]", lambda: SortedEdges(torch.arange(3), 1)),
    ]:
        with pytest.raises(error, match=text):
            call()
