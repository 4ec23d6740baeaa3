"""cugraph-pyg's GraphStore, which this release lacks."""

from hopstore.compat.cugraph_pyg._lacking import not_offered

GraphStore = not_offered("GraphStore")
