"""What the first layer reads: scaled features, and an embedding for each type without any."""

from __future__ import annotations

import torch

from hopstore import _core
from hopstore.comm import Communicator
from hopstore.nn import Embedding
from hopstore.training.batches import Batch
from hopstore.training.draws import Use, seed_for
from hopstore.training.options import Options
from hopstore.training.placement import Placed
from hopstore.training.scaler import scaler_for

# Rows that start small are soon what training makes of them, and those it never meets add no noise.
_EMBEDDING_STD = 0.1


class Inputs:
    """Its keys are positions in `Reach.nodes`. Making it is collective."""

    def __init__(self, placed: Placed, options: Options, comm: Communicator | None) -> None:
        self._reach, self._device = placed.reach, placed.device
        types = dict(enumerate(placed.reach.nodes))
        self.scalers = {
            i: scaler_for(nodes.x, placed.device)
            for i, nodes in types.items()
            if nodes.x is not None
        }

        def embedding(i: int, device: str) -> Embedding:
            return Embedding(
                types[i].count,
                options.embedding_dim,
                "adam",
                options.lr,
                comm,
                device=device,
                seed=seed_for(options.seed, Use.EMBEDDINGS, i),
                std=_EMBEDDING_STD,
            )

        bare = [i for i in types if i not in self.scalers]
        try:
            self.embeddings = {i: embedding(i, placed.embedding_device) for i in bare}
        except (_core.GpuError, NotImplementedError):  # Such as GPUs without peer access.
            self.embeddings = {i: embedding(i, "cpu") for i in bare}

    def complete(self, batch: Batch) -> None:
        """Scale the batch's features and add its embeddings. Collective across hosts."""
        for i, scaler in self.scalers.items():
            scaler.scale_rows(batch.x[i])
        for j, means in batch.means.items():
            self.scalers[self._reach.edges[j].src].scale_means(means, batch.edge_index[j][1])
        for i, embedding in self.embeddings.items():
            ids = batch.nodes[i].to(embedding.weight.device)
            batch.x[i] = embedding(ids).to(self._device)

    def broken_row(self, batch: Batch) -> str | None:
        """Return the name of a row of the batch's features that has NaN or infinity."""
        reach = self._reach
        for i in self.scalers:
            if len(broken := _not_finite(batch.x[i])) > 0:
                return reach.row_name(i, int(batch.nodes[i][broken[0]]))
        for j, means in batch.means.items():
            if len(broken := _not_finite(means)) == 0:
                continue
            edges, (sources, targets) = reach.edges[j], batch.edge_index[j]
            ids, x = batch.nodes[edges.src][sources[targets == broken[0]]], reach.nodes[edges.src].x
            # One rank alone cannot read a table across hosts.
            if x is not None and not x.spans_hosts:
                found = _not_finite(x.gather(ids, dtype="float32").reshape(len(ids), -1))
                if len(found) > 0:
                    return reach.row_name(edges.src, int(ids[found[0]]))
            target = reach.row_name(edges.dst, int(batch.nodes[edges.dst][broken[0]]))
            return f"a source of the edges into {target}"
        return None


def _not_finite(rows: torch.Tensor) -> torch.Tensor:
    return (~rows.isfinite().all(1)).nonzero().flatten()
