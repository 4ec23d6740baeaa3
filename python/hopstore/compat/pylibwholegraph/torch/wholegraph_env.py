"""torch's side of the low-level calls."""

from typing import Any

from hopstore import _gpu
from hopstore.compat import _placement
from hopstore.compat.pylibwholegraph.binding._env import (
    ENV_FUNCTIONS,
    TorchMemoryContext,
    WrappedLocalTensor,
)

__all__ = [
    "TorchMemoryContext",
    "compile_cpp_extension",
    "get_stream",
    "get_wholegraph_env_fns",
    "wrap_torch_tensor",
]


def compile_cpp_extension() -> None:
    """There is nothing to compile."""


def get_stream() -> int:
    """Return torch's current stream, or 0 without a GPU."""
    return _gpu.torch_stream(_placement.gpu_in_use()).handle


def get_wholegraph_env_fns(use_default: bool = True) -> int:
    return ENV_FUNCTIONS


def wrap_torch_tensor(t: Any) -> WrappedLocalTensor:
    return WrappedLocalTensor(t)
