"""torch modules: embeddings that train in a table, and GraphSAGE. They do not need PyG."""

from hopstore._checks import require_module

require_module("hopstore.nn", "torch", extra="torch")

from hopstore.nn.aggregation import aggregate  # noqa: E402
from hopstore.nn.edges import SortedEdges, layer_edges  # noqa: E402
from hopstore.nn.embedding import Embedding  # noqa: E402
from hopstore.nn.sage import GraphSAGE  # noqa: E402

__all__ = ["Embedding", "GraphSAGE", "SortedEdges", "aggregate", "layer_edges"]
