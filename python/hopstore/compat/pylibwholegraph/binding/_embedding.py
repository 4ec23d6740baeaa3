"""The core's embedding, with the tensors that hold its weights and its optimizer's state."""

from __future__ import annotations

from typing import Any

from hopstore import _core, _gpu
from hopstore.comm import Communicator, allocating
from hopstore.compat import _placement
from hopstore.compat.pylibwholegraph.binding._tensor import PyWholeMemoryTensor, new_tensor


class PyWholeMemoryEmbedding:
    def __init__(self, plan: _core.EmbeddingPlan, weights: PyWholeMemoryTensor) -> None:
        self.plan = plan
        self.weights = weights
        self.state: dict[str, PyWholeMemoryTensor] = {}
        self.has_optimizer = False
        self._core: _core.WholeEmbedding | None = _core.WholeEmbedding(plan, weights.table.core)
        weights.handle.tensors.add(self)

    @property
    def core(self) -> _core.WholeEmbedding:
        if self._core is None:
            raise ValueError("[embedding] Expected a live one, got one that was destroyed.")
        return self._core

    @property
    def is_destroyed(self) -> bool:
        return self._core is None

    @property
    def native_comm(self) -> Communicator:
        return self.weights.native_comm

    def release(self) -> None:
        """Its handle calls this, when that is freed or its communicator destroyed."""
        self._core = None
        for tensor in self.state.values():
            tensor.handle.release()

    def destroy_embedding(self) -> None:
        self.weights.handle.release()

    def get_embedding_tensor(self) -> PyWholeMemoryTensor:
        return _borrowed(self.weights)

    def get_optimizer_state_names(self) -> list[str]:
        return list(self.state)

    def get_optimizer_state(self, state_name: str) -> PyWholeMemoryTensor:
        if not isinstance(state_name, str) or state_name not in self.state:
            raise ValueError(
                f"[get_optimizer_state] Expected one of its optimizer's states {list(self.state)}, "
                f"got {state_name!r}."
            )
        return _borrowed(self.state[state_name])

    def require_trainable(self, op: str) -> None:
        try:
            self.core.require_trainable(op)
        except NotImplementedError as error:  # The C API's code for a second optimizer.
            raise ValueError(*error.args) from None

    def set_optimizer(self, op: str, options: _core.OptimizerOptions) -> None:
        """Collective."""
        plan, handle = self.plan, self.weights.handle
        place = handle.get_communicator(), handle.get_memory_type(), handle.get_memory_location()

        def make() -> dict[str, PyWholeMemoryTensor]:
            self.require_trainable(op)
            state = {
                each.name: new_tensor(
                    op, *place, [plan.stored_rows, each.width], -1, "float32", plan.partition
                )
                for each in _core.state_layouts(options.kind, plan.shape[1])
            }
            tables = [tensor.table.core for tensor in state.values()]
            self.core.set_optimizer(op, options, tables, _gpu.stream_for(_placement.gpu_in_use()))
            return state

        self.state = allocating(op, self.native_comm, make)
        self.has_optimizer = True


def require_embedding(op: str, embedding: Any) -> PyWholeMemoryEmbedding:
    """Take a WholeMemoryEmbedding too."""
    inner = getattr(embedding, "_inner", embedding)
    if not isinstance(inner, PyWholeMemoryEmbedding):
        raise TypeError(
            f"[{op}] Expected a WholeMemoryEmbedding, got a {type(embedding).__name__}."
        )
    if inner.is_destroyed:
        raise ValueError(f"[{op}] Expected a live embedding, got one that was destroyed.")
    return inner


def _borrowed(tensor: PyWholeMemoryTensor) -> PyWholeMemoryTensor:
    """Return a view, so that destroying it frees nothing."""
    return PyWholeMemoryTensor(tensor.handle, tensor.table, owns_handle=False)
