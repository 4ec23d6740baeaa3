"""What is particular to batches of links: their options for the core, and their labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling

from hopstore import _arrays, _core
from hopstore.graph import Graph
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
        given = self.neg_sampling
        negatives = given and (given.mode.value, float(given.amount))
        return self.edge_type, negatives, self.exclude_targets, self.strict_negatives

    def for_core(
        self, op: str, source: Source, node_times: dict[NodeKey, Any]
    ) -> _core.LinkOptions:
        """Return the options for `source`, whose `node_times` limit the negatives."""
        negatives, types = self.neg_sampling, ends_of(self.edge_type)
        if negatives is not None and type(negatives).sample is not NegativeSampling.sample:
            raise NotImplementedError(
                f"[{op}] Expected neg_sampling to leave sample() as it is, since the core draws "
                f"the negatives, got a {type(negatives).__name__}. Use src_weight and dst_weight, "
                "or pass your negatives as links with the label 0."
            )

        def array(name: str, values: Any) -> _core.Array | None:
            if values is None:
                return None
            return _arrays.to_core(op, name, as_array(op, name, values).cpu())

        src, dst = (
            _core.LinkEnd(
                list(source.nodes).index(key),
                array(name, getattr(negatives, name, None)),
                array("the node times", node_times.get(key) if negatives else None),
            )
            for key, name in zip(types, ("src_weight", "dst_weight"), strict=True)
        )
        hidden, hidden_reversed = edge_types.hiding(self.edge_type, list(source.edges))
        return _core.LinkOptions(
            src=src,
            dst=dst,
            negatives=_core.Negatives[negatives.mode.value if negatives else "none"],
            amount=negatives.amount if negatives else 0,
            avoided=[graph.core for graph in self._avoided(op, source)],
            hidden=hidden if self.exclude_targets else [],
            hidden_reversed=hidden_reversed if self.exclude_targets else [],
        )

    def _avoided(self, op: str, source: Source) -> list[Graph]:
        if not self.strict_negatives or self.neg_sampling is None:
            return []
        graphs = [source.edges[self.edge_type].graph] if self.edge_type in source.edges else []
        if self.known is not None:
            src, dst = (source.nodes[end].count for end in ends_of(self.edge_type))
            graphs.append(graph_of(op, "edge_label_index", self.known, (src, dst), "cpu"))
        return list(dict.fromkeys(graphs))  # They are one if the links are all edges.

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
    has_ratio = ratio is not None and bool(np.any(np.asarray(ratio) != 0))
    name, value = ("neg_sampling_ratio", ratio) if has_ratio else ("neg_sampling", given)
    try:
        return NegativeSampling.cast(("binary", ratio) if has_ratio else given)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"[{op}] Expected {name} to describe negatives, got {value!r}: {error}"
        ) from None


def labels_beside(
    op: str, negatives: NegativeSampling | None, label: torch.Tensor | None
) -> torch.Tensor | None:
    """Return all links' labels, raised by 1 if they start at the 0 that negatives get."""
    if label is None or negatives is None:
        return label
    if negatives.is_triplet():
        raise ValueError(
            f"[{op}] Expected no edge_label with triplet negatives, got one. The batches' "
            "src_index, dst_pos_index and dst_neg_index tell links from negatives."
        )
    # torch can neither order nor add the wider unsigned types.
    if label.numel() == 0 or label.double().min() != 0:
        return label
    if label.is_floating_point() or label.dtype == torch.bool:
        return label + 1
    if (label == (most := torch.iinfo(label.dtype).max)).any():
        raise ValueError(
            f"[{op}] Expected edge_label to stay below {most}, as labels that start at 0 rise by 1 "
            f"beside negatives, got {most} in {_arrays.dtype_name(label.dtype)}. Use a wider dtype."
        )
    return (label.long() + 1).to(label.dtype)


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
