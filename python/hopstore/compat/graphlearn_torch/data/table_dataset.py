"""A dataset that is read from tables of edges and nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hopstore import _checks
from hopstore.compat.graphlearn_torch import _ipc
from hopstore.compat.graphlearn_torch._arguments import checked_edge_types
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._gapped_ids import GappedIds
from hopstore.compat.graphlearn_torch.data.dataset import Dataset
from hopstore.compat.graphlearn_torch.data.feature import Feature
from hopstore.compat.graphlearn_torch.data.graph import Graph, checked_mode

__all__ = ["TableDataset", "rebuild_table_dataset", "reduce_table_dataset"]

_OP = "TableDataset"
_SPLIT = "train_idx", "val_idx", "test_idx"


class TableDataset(Dataset):
    """The constructor takes `load`'s arguments, or else `Dataset`'s."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if any(map(_is_built, args[:3])):
            super().__init__(*args, **kwargs)
        else:
            super().__init__()
            TableDataset.load(self, *args, **kwargs)

    def load(
        self,
        edge_tables: Mapping[Any, Any] | None = None,
        node_tables: Mapping[Any, Any] | None = None,
        graph_mode: str = "ZERO_COPY",
        sort_func: Callable[..., Any] | None = None,
        split_ratio: Any = 0.0,
        device_group_list: Any = None,
        directed: bool = True,
        reader_threads: int = 10,
        reader_capacity: int = 10240,
        reader_batch_size: int = 1024,
        label: Any = None,
        device: Any = None,
        *,
        odps: Any = None,
        **kwargs: Any,
    ) -> None:
        """Read tables of (source, destination) and of (id, features), each by type.

        A table is a path, a `file://` or `odps://` URL, or an Arrow table. The result is
        homogeneous unless either dict has several. `odps` is an `odps.ODPS`, and `kwargs` are
        `Dataset`'s. `reader_capacity` and `reader_batch_size` have no effect.
        """
        given = Dataset(**kwargs)
        for name, tables in ("edge_tables", edge_tables), ("node_tables", node_tables):
            is_dict = tables is None or isinstance(tables, Mapping)
            expect(_OP, is_dict, f"{name} to be a dict by type", f"a {type(tables).__name__}")
        edge_tables, node_tables = edge_tables or {}, node_tables or {}
        if is_typed := max(len(edge_tables), len(node_tables)) > 1:
            checked_edge_types(_OP, edge_tables)
        checked_mode(_OP, "graph_mode", graph_mode)
        threads = _checks.integer(_OP, "reader_threads", reader_threads)
        expect(_OP, threads > 0, "reader_threads of 1 or more", threads)

        def shaped(value: Any) -> Any:
            if not isinstance(value, Mapping):
                return value
            is_alone = len(value) == 1 and not is_typed and bool(edge_tables or node_tables)
            return next(iter(value.values())) if is_alone else value or None

        edges, nodes = _read(edge_tables, node_tables, threads, odps)
        features = {key: each.features for key, each in nodes.items()}
        rows_of = {
            key: GappedIds(each.ids)
            for key, each in nodes.items()
            if len(each.ids) and each.ids[-1] >= len(each.ids)
        }
        label = shaped(label)
        for key, gapped in rows_of.items():
            _require_labels_by_id(label.get(key) if isinstance(label, Mapping) else label, gapped)

        before = dict(vars(self))
        try:
            for name in kwargs:
                for each in _SPLIT if name == "node_split" else (name,):
                    self[each] = given[each]
            self.init_graph(shaped(edges), graph_mode=graph_mode, directed=directed, device=device)
            placement = shaped(split_ratio), device_group_list, device
            self.init_node_features(shaped(features), shaped(rows_of), sort_func, *placement)
            self.init_node_labels(label)
        except BaseException:
            vars(self).update(before)  # Or the new graph would stay, beside the old features.
            raise


def _is_built(value: Any) -> bool:
    values = value.values() if isinstance(value, Mapping) else [value]
    return any(isinstance(each, Graph | Feature) for each in values)


def _read(
    edge_tables: Mapping[Any, Any], node_tables: Mapping[Any, Any], threads: int, odps: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    if not edge_tables and not node_tables:
        return {}, {}
    from hopstore.compat.graphlearn_torch.data._table_sources import Source, own_errors
    from hopstore.compat.graphlearn_torch.data._table_values import read_edges, read_nodes

    with own_errors():
        edges = {
            key: read_edges(Source(table, f"edge_tables[{key!r}]", "edges", threads, odps))
            for key, table in edge_tables.items()
        }
        nodes = {
            key: read_nodes(Source(table, f"node_tables[{key!r}]", "nodes", threads, odps))
            for key, table in node_tables.items()
        }
    return edges, nodes


def _require_labels_by_id(labels: Any, gapped: GappedIds) -> None:
    """One label for each row of the table would go to the wrong nodes."""
    if hasattr(labels, "__len__") and len(labels) == len(gapped.ids):
        rule = f"label to be indexed by node id, up to {int(gapped.ids[-1])}"
        expect(_OP, False, rule, f"{len(labels)} labels, one for each row of a table with gaps")


def rebuild_table_dataset(ipc_handle: tuple[Any, ...]) -> Dataset:
    return TableDataset.from_ipc_handle(ipc_handle)


def reduce_table_dataset(dataset: TableDataset) -> tuple[Any, ...]:
    return _ipc.reduction(dataset, TableDataset, rebuild_table_dataset)


ForkingPickler.register(TableDataset, reduce_table_dataset)
