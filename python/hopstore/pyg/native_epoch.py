"""Epochs whose batches the core's threads make."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hopstore import _arrays, _core
from hopstore._dealing import Positions
from hopstore._epoch import Epoch
from hopstore.pyg.assembly import ReadAhead
from hopstore.pyg.plan import Plan
from hopstore.pyg.progress import Progress

if TYPE_CHECKING:
    from hopstore.pyg.loading import Loading


def native_epoch(
    loader: Loading, plan: Plan, progress: Progress, pin: Callable[[Any], Any] | None
) -> Epoch:
    source, op = plan.source, loader._op
    # A hook may change the sample, and then nothing can be gathered ahead.
    ahead = (
        ReadAhead(plan, loader._fused(source)) if loader.transform_sampler_output is None else None
    )
    options: dict[str, Any] = {
        "index_dtype": _arrays.dtype_name(source.index_dtype),
        "gpu": source.gpu,
        "threads": loader.num_workers,
        "depth": loader.num_workers * (loader.prefetch_factor or 0),
        "cores": loader._cores,
    }
    columns = dict(zip(("nodes", "destinations"), loader._seed_ids(), strict=False))
    if (times := loader._seed_times(plan)) is not None:
        columns["times"] = times

    def seeds_at(positions: Positions) -> _core.Seeds:
        # NumPy does the indexing, since torch would wake its thread pool for it.
        return _core.Seeds(
            **{k: _arrays.to_core(op, k, c.numpy()[positions]) for k, c in columns.items()}
        )

    def finish(made: _core.Batch, positions: Positions) -> Any:
        batch = loader._transformed(source, loader._filter_made(plan, ahead, made, positions))
        batch = batch if pin is None else pin(batch)
        progress.hand_over()
        return batch

    return Epoch(
        lambda: _core.Pipeline(plan.core, **(ahead.tables() if ahead else {}), **options),
        seeds_at,
        progress.requests(),
        finish,
        key=progress.key,
        length=progress.length,
        on_end=progress.end,
        lenders=ahead.lenders if ahead else (),
        gpu=source.gpu,
        timeout=loader.timeout,
        stats=loader._stats,
    )
