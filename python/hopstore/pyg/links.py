"""What is particular to batches of links: their options for the core, and their labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling

from hopstore import _arrays, _core
from hopstore.pyg import edge_types
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, store_of
from hopstore.pyg.topology import as_array, graph_of


@dataclass(frozen=True)
class LinkTask:
    edge_type: EdgeKey
    neg_sampling: NegativeSampling | None
    exclude_targets: bool
    strict_negatives: bool
    known: tuple[torch.Tensor, torch.Tensor] | None = None
    """Links that the graph may lack, and that are no negatives either."""

    @property
    def arrays(self) -> list[Any]:
        """Those that the core's options copy."""
        negatives = self.neg_sampling
        return [
            *(self.known or ()),
            *((negatives.src_weight, negatives.dst_weight) if negatives else ()),
        ]

    @property
    def options(self) -> tuple[Any, ...]:
        negatives = self.neg_sampling and (self.neg_sampling.mode.value, self.neg_sampling.amount)
        return self.edge_type, negatives, self.exclude_targets, self.strict_negatives

    def for_core(
        self, op: str, source: Source, node_times: dict[NodeKey, Any]
    ) -> _core.LinkOptions:
        negatives, types = self.neg_sampling, ends_of(self.edge_type)

        def array(name: str, values: Any) -> _core.Array | None:
            return (
                None
                if values is None
                else _arrays.to_core(op, name, as_array(op, name, values).cpu())
            )

        src, dst = (
            _core.LinkEnd(
                list(source.nodes).index(key),
                array(name, getattr(negatives, name, None)),
                array("the node times", node_times.get(key) if negatives else None),
            )
            for key, name in zip(types, ("src_weight", "dst_weight"), strict=True)
        )
        avoided = []
        if self.strict_negatives and negatives is not None:
            if self.edge_type in source.edges:
                avoided.append(source.edges[self.edge_type].graph)
            if self.known is not None:
                size = source.nodes[types[0]].count, source.nodes[types[1]].count
                avoided.append(graph_of(op, "edge_label_index", self.known, size, "cpu"))
        hidden = (
            edge_types.hiding(self.edge_type, list(source.edges))
            if self.exclude_targets
            else ([], [])
        )
        return _core.LinkOptions(
            src=src,
            dst=dst,
            negatives=_core.Negatives[negatives.mode.value if negatives else "none"],
            amount=negatives.amount if negatives else 0,
            avoided=[graph.core for graph in dict.fromkeys(avoided)],
            hidden=hidden[0],
            hidden_reversed=hidden[1],
        )

    def metadata(self, links: EdgeSamplerInput, sample: _core.TypedSample) -> tuple[Any, ...]:
        """Return the `metadata` of PyG's sampler output."""
        assert sample.link_src is not None and sample.link_dst is not None
        src, dst = _arrays.to_torch(sample.link_src), _arrays.to_torch(sample.link_dst)
        count, label, time = len(links.row), links.label, links.time
        if self.neg_sampling is None:
            return links.input_id, torch.stack([src, dst]), label, time
        if self.neg_sampling.is_triplet():
            negatives = dst[count:].view(self.neg_sampling.amount, count).T.contiguous()
            return links.input_id, src, dst[:count], negatives.squeeze(-1), time
        label = torch.ones(count, dtype=torch.float32) if label is None else label
        label = torch.cat([label, label.new_zeros((len(src) - count, *label.shape[1:]))])
        if time is not None:
            time = time.repeat(-(-len(src) // max(count, 1)))[: len(src)]
        return links.input_id, torch.stack([src, dst]), label, time


def as_negative_sampling(op: str, given: Any, ratio: Any) -> NegativeSampling | None:
    """Return what a loader's `neg_sampling` and `neg_sampling_ratio` ask for."""
    try:
        negatives = NegativeSampling.cast(("binary", ratio) if ratio else given)
    except (TypeError, ValueError, OverflowError) as error:
        name, value = ("neg_sampling_ratio", ratio) if ratio else ("neg_sampling", given)
        raise ValueError(
            f"[{op}] Expected {name} to describe negatives, got {value!r}: {error}"
        ) from None
    return negatives


def label_batch(batch: Any, task: LinkTask, metadata: tuple[Any, ...]) -> None:
    """Set a link batch's own attributes. A store leaves out what is None."""
    links = store_of(batch, task.edge_type)
    links["input_id"] = metadata[0]
    if task.neg_sampling is None or task.neg_sampling.is_binary():
        links["edge_label_index"], links["edge_label"], links["edge_label_time"] = metadata[1:4]
        return
    src, dst = (store_of(batch, key) for key in ends_of(task.edge_type))
    src["src_index"], dst["dst_pos_index"], dst["dst_neg_index"] = metadata[1:4]
    src["seed_time"] = dst["seed_time"] = metadata[4]
    links["edge_label_index"] = links["edge_label_time"] = None
