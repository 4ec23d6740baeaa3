"""hopstore's GraphSAGE takes the batches of PyG's own loader."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import hopstore.nn


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "bidirectional"}])
def test_logits_on_pygs_batches(options):
    torch.manual_seed(0)
    data = Data(torch.rand(500, 5), torch.randint(500, (2, 3000)))
    ours, theirs = hopstore.nn.GraphSAGE(5, 8, 2, 3), GraphSAGE(5, 8, 2, 3)
    ours.load_state_dict(theirs.state_dict())
    for batch in NeighborLoader(data, [4, 3], batch_size=100, shuffle=True, **options):
        wanted = theirs(batch.x, batch.edge_index)[: batch.batch_size]
        torch.testing.assert_close(ours(batch), wanted, atol=1e-5, rtol=0)
