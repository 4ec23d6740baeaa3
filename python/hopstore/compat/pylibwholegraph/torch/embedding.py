"""Tables that train, and may have a cache."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.comm import allocating
from hopstore.compat import _placement
from hopstore.compat._reading import Reading
from hopstore.compat._torch import torch
from hopstore.compat._warning import warn
from hopstore.compat.pylibwholegraph._errors import expect, raises_out_of_range
from hopstore.compat.pylibwholegraph.binding._communicator import require_comm
from hopstore.compat.pylibwholegraph.binding._embedding import (
    PyWholeMemoryEmbedding,
    require_embedding,
)
from hopstore.compat.pylibwholegraph.binding._tensor import new_tensor
from hopstore.compat.pylibwholegraph.torch import (
    _arguments,
    _embedding_files,
    _files,
    _id_order,
    utils,
)
from hopstore.compat.pylibwholegraph.torch._autograd import (
    EmbeddingLookupFn,
    WholeMemoryEmbeddingModule,
)
from hopstore.compat.pylibwholegraph.torch._cache_policy import (
    WholeMemoryCachePolicy,
    create_builtin_cache_policy,
    create_wholememory_cache_policy,
    destroy_wholememory_cache_policy,
    require_policy,
)
from hopstore.compat.pylibwholegraph.torch._optimizer import (
    WholeMemoryOptimizer,
    create_wholememory_optimizer,
    destroy_wholememory_optimizer,
)
from hopstore.compat.pylibwholegraph.torch.comm import WholeMemoryCommunicator
from hopstore.compat.pylibwholegraph.torch.tensor import WholeMemoryTensor

__all__ = [
    "EmbeddingLookupFn",
    "WholeMemoryCachePolicy",
    "WholeMemoryEmbedding",
    "WholeMemoryEmbeddingModule",
    "WholeMemoryOptimizer",
    "create_builtin_cache_policy",
    "create_embedding",
    "create_embedding_from_filelist",
    "create_wholememory_cache_policy",
    "create_wholememory_optimizer",
    "destroy_embedding",
    "destroy_wholememory_cache_policy",
    "destroy_wholememory_optimizer",
]


class WholeMemoryEmbedding:
    """A row for each id. Only its tensors and their views show the order of round robin."""

    def __init__(
        self,
        wmb_embedding: PyWholeMemoryEmbedding,
        wmb_cache_policy: WholeMemoryCachePolicy | None = None,
    ) -> None:
        self._inner = wmb_embedding
        self.wmb_cache_policy = wmb_cache_policy
        self.adjust_cache = wmb_cache_policy is not None
        self.need_apply = False
        self.dummy_input = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
        self._queue: list[tuple[torch.Tensor, torch.Tensor]] = []

    @classmethod
    def _over(cls, op: str, tensor: WholeMemoryTensor) -> WholeMemoryEmbedding:
        """Collective. Wrap a 2-D tensor, without a copy."""
        inner, cuts = tensor._inner, list(tensor.table.partition)
        partition = None if cuts == _core.even_partition(tensor.shape[0], len(cuts)) else cuts
        plan = _core.EmbeddingPlan.settled(op, inner.handle.memory, inner.shape, None, partition, 0)
        return cls(PyWholeMemoryEmbedding(plan, inner))

    @property
    def wmb_embedding(self) -> PyWholeMemoryEmbedding | None:
        """The low-level object, or None once it is destroyed."""
        return None if self._inner.is_destroyed else self._inner

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(require_embedding("shape", self).plan.shape)

    def dim(self) -> int:
        return len(self.shape)

    def need_grad(self) -> bool:
        """Return whether it has an optimizer."""
        return self._inner.has_optimizer

    def get_embedding_tensor(self) -> WholeMemoryTensor:
        """Return a view of the rows as they are stored, with any padding of round robin."""
        inner = require_embedding("get_embedding_tensor", self)
        return WholeMemoryTensor(inner.get_embedding_tensor())

    def get_optimizer_state_names(self) -> list[str]:
        return require_embedding("get_optimizer_state_names", self).get_optimizer_state_names()

    def get_optimizer_state(self, state_name: str) -> WholeMemoryTensor:
        """Return a float32 view, whose rows go with those of `get_embedding_tensor`."""
        inner = require_embedding("get_optimizer_state", self)
        return WholeMemoryTensor(inner.get_optimizer_state(state_name))

    @raises_out_of_range
    def gather(
        self, indice: Any, *, is_training: bool = False, force_dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Return new rows, which are zeros for a negative index. Collective only across hosts.

        With `is_training` and an optimizer they want a gradient, to be passed to `add_gradients`.
        """
        op = "gather"
        inner = require_embedding(op, self)
        table, adjust = inner.weights.table, bool(self.adjust_cache)
        reading = Reading(op, table)
        with reading.checking():
            dtype = table.dtype if force_dtype is None else utils.checked_dtype(op, force_dtype)
            [ids], stream = _arguments.to_core(op, indices=_arguments.indices(op, indice))
        found = reading.run(lambda: inner.core.gather(op, ids, dtype, adjust, stream))
        rows: torch.Tensor = _arrays.to_torch(found)
        if is_training and self.need_grad():
            self.need_apply = True
            rows.requires_grad_()
        return rows

    @raises_out_of_range
    def add_gradients(self, indice: Any, grad_outputs: Any) -> None:
        """Check them and queue copies. Those of a negative index are skipped. Not collective."""
        op = "add_gradients"
        inner = require_embedding(op, self)
        ids = _arguments.indices(op, indice)
        rows = _arguments.as_tensor(op, "the gradients", grad_outputs)
        wanted, got = (len(ids), self.shape[1]), tuple(rows.shape)
        if got != wanted or not rows.is_floating_point():
            raise ValueError(
                f"[{op}] Expected gradients of floats and of the shape {wanted}, got {rows.dtype} "
                f"and {got}."
            )
        _id_order.rows_of(op, inner, ids)  # A bad id in the queue would fail every later step.
        self._enqueue(ids.clone(), rows)

    def _enqueue(self, ids: torch.Tensor, gradients: torch.Tensor) -> None:
        """`ids` are checked, and nobody else can change them."""
        self._queue.append((ids, gradients.detach().to(torch.float32, copy=True)))
        self.need_apply = True

    def apply_gradients(self, lr: float) -> None:
        """Collective, also on a rank whose queue is empty. If it raises, the queue stays."""
        op = "apply_gradients"
        inner = require_embedding(op, self)
        with inner.native_comm.together(op):
            stream = _gpu.stream_for(_placement.gpu_in_use(), *(rows for _, rows in self._queue))
            gradients = [
                (_arrays.to_core(op, "ids", ids, stream), _arrays.to_core(op, "rows", rows, stream))
                for ids, rows in self._queue
            ]
            inner.core.apply(op, gradients, _checks.real(op, "lr", lr), stream)
        self._queue.clear()
        self.need_apply = False

    def set_adjust_cache(self, adjust_cache: bool) -> None:
        """Say whether the cache learns from gathers. Across hosts, all ranks must say the same."""
        self.adjust_cache = bool(adjust_cache) and self.wmb_cache_policy is not None

    def writeback_all_cache(self) -> None:
        """Do nothing, since a cache is never newer than the table."""
        require_embedding("writeback_all_cache", self)

    def drop_all_cache(self) -> None:
        """Collective with a cache policy. Call it after a write through a torch view."""
        op = "drop_all_cache"
        require_embedding(op, self).core.drop_cache(op, _gpu.stream_for(_placement.gpu_in_use()))

    def save(self, file_prefix: str | os.PathLike[str]) -> None:
        """Collective. Each rank writes a part of the weights and of each state, in id order."""
        _embedding_files.save(require_embedding("save", self), file_prefix)

    def load(
        self,
        file_prefix: str | os.PathLike[str],
        *,
        ignore_embedding: bool = False,
        part_count: int | None = None,
    ) -> None:
        """Collective. Read what `save` wrote on `part_count` ranks, by default as many as these.

        State is read only if an optimizer is attached. No row changes unless all files are sound.
        """
        inner = require_embedding("load", self)
        _embedding_files.load(inner, file_prefix, part_count, with_weights=not ignore_embedding)


def create_embedding(
    comm: WholeMemoryCommunicator,
    memory_type: str,
    memory_location: str,
    dtype: torch.dtype,
    sizes: Sequence[int],
    *,
    cache_policy: WholeMemoryCachePolicy | None = None,
    embedding_entry_partition: Sequence[int] | None = None,
    random_init: bool = False,
    gather_sms: int = -1,
    round_robin_size: int = 0,
    pad_rows: bool = True,
) -> WholeMemoryEmbedding:
    """Collective. Zeros, or with `random_init` Xavier's uniform values for the whole shape.

    A positive `round_robin_size` deals blocks of that many ids to the ranks in turn. A cache policy
    cancels the partition, and a partition cancels round robin. `pad_rows` makes the stride of a row
    a multiple of 16 bytes.
    """
    op = "create_embedding"
    live = require_comm(op, comm)
    with live.native.together(op):
        shape, name = _checks.integers(op, "sizes", sizes), utils.checked_dtype(op, dtype)
        expect(op, len(shape) == 2, "2 sizes", shape)
        kind = utils.str_to_wmb_wholememory_memory_type(memory_type)
        location = utils.str_to_wmb_wholememory_location(memory_location)
        cache = None if cache_policy is None else require_policy(op, cache_policy)
        expect(op, not cache or memory_type != "hierarchy", "no cache with hierarchy memory", "one")
        cuts = embedding_entry_partition
        cuts = None if cuts is None else _checks.integers(op, "the partition", cuts)
        block = _checks.integer(op, "round_robin_size", round_robin_size)
        _checks.integer(op, "gather_sms", gather_sms)
        if random_init and not dtype.is_floating_point:
            raise ValueError(f"[{op}] Expected a dtype of floats for random_init, got {dtype}.")
        live.native.require_same(op, random_init=bool(random_init))

        memory = live.memory(op, kind, location)
        plan = _core.EmbeddingPlan.settled(op, memory, shape, cache, cuts, block)
        if cuts is not None and plan.partition is None:
            warn(f"[{op}] The partition is ignored, since there is a cache policy.")
        if block != plan.round_robin:
            warn(f"[{op}] round_robin_size is ignored, since there is a partition.")
        stride = plan.row_stride(name) if pad_rows else -1
        layout = [plan.stored_rows, shape[1]], stride, name, plan.partition
        rows = allocating(op, live.native, lambda: new_tensor(op, live, kind, location, *layout))
        embedding = WholeMemoryEmbedding(PyWholeMemoryEmbedding(plan, rows), cache_policy)
        if random_init:
            _draw(op, embedding)
    return embedding


def _draw(op: str, embedding: WholeMemoryEmbedding) -> None:
    """Fill it with values that depend on rank 0's generator, the id and the column alone."""
    inner, stored = embedding._inner, embedding.get_embedding_tensor()
    ranks, bound = inner.native_comm.core, math.sqrt(6 / sum(embedding.shape))
    own = int(torch.randint(2**63 - 1, (), device="cpu"))  # On all, to keep them in step.
    seed = int(ranks.all_gather(b"%d" % own, op)[0])
    stream = _gpu.stream_for(_placement.gpu_in_use())
    dtype = torch.float32 if stored.dtype == torch.float64 else None
    with _id_order.writing(op, inner, stored, dtype) as ordered:
        table = ordered.table.core
        _core.fill_random(ranks, table, is_uniform=True, scale=bound, seed=seed, stream=stream)


def create_embedding_from_filelist(
    comm: WholeMemoryCommunicator,
    memory_type: str,
    memory_location: str,
    filelist: Any,
    dtype: torch.dtype,
    last_dim_size: int | None = None,
    *,
    cache_policy: WholeMemoryCachePolicy | None = None,
    embedding_entry_partition: Sequence[int] | None = None,
    gather_sms: int = -1,
    round_robin_size: int = 0,
    file_format: str = "binary",
    expected_entry_count: int | None = None,
    expected_shape: Sequence[int] | None = None,
    fail_on_dtype_mismatch: bool = False,
    columns: str | Sequence[str] | None = None,
    pad_rows: bool = True,
) -> WholeMemoryEmbedding:
    """Collective. Row `i` of the files becomes that of the id `i`."""
    op = "create_embedding_from_filelist"

    def check() -> _files.Plan:
        return _files.resolve_matrix(
            op,
            filelist,
            dtype,
            last_dim_size=last_dim_size,
            file_format=file_format,
            expected_entry_count=expected_entry_count,
            expected_shape=expected_shape,
            fail_on_dtype_mismatch=fail_on_dtype_mismatch,
            columns=columns,
        )

    if getattr(comm, "wmb_comm", None) is None:
        check()  # A fault in the files is reported ahead of one in `comm`.
    native = require_comm(op, comm).native
    with native.together(op):
        files = check()
        embedding = create_embedding(
            comm,
            memory_type,
            memory_location,
            dtype,
            files.shape,
            cache_policy=cache_policy,
            embedding_entry_partition=embedding_entry_partition,
            gather_sms=gather_sms,
            round_robin_size=round_robin_size,
            pad_rows=pad_rows,
        )
        inner = embedding._inner
        try:
            if files.file_format == "parquet":
                with _id_order.writing(op, inner, embedding.get_embedding_tensor()) as ordered:
                    _files.load_parquet(op, ordered.table, native, files.paths, columns=columns)
            else:  # A block of more than all rows deals them as one of all rows does.
                inner.weights.from_filelist(
                    files.paths, min(inner.plan.round_robin, files.shape[0])
                )
        except BaseException:
            destroy_embedding(embedding)  # Or the traceback would keep its memory.
            raise
    return embedding


def destroy_embedding(wm_embedding: WholeMemoryEmbedding) -> None:
    """Free its rows, state and cache. It waits for no rank, and may be called twice."""
    if not isinstance(wm_embedding, WholeMemoryEmbedding):
        raise TypeError(
            "[destroy_embedding] Expected a WholeMemoryEmbedding, got a "
            f"{type(wm_embedding).__name__}."
        )
    wm_embedding._inner.destroy_embedding()
    wm_embedding._queue.clear()
