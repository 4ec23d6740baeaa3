"""Where an embedding may keep copies of its rows. A policy changes speed, and never a result."""

from __future__ import annotations

from typing import Any

from hopstore import _checks, _core
from hopstore.compat.pylibwholegraph.binding._communicator import require_comm
from hopstore.compat.pylibwholegraph.torch import utils
from hopstore.compat.pylibwholegraph.torch.comm import (
    WholeMemoryCommunicator,
    get_global_communicator,
    get_local_device_communicator,
    get_local_node_communicator,
)

_BUILTIN_RANKS = {
    "all_devices": get_global_communicator,
    "local_node": get_local_node_communicator,
    "local_device": get_local_device_communicator,
}


class WholeMemoryCachePolicy:
    def __init__(self, wmb_cache_policy: _core.CachePolicy) -> None:
        self.wmb_cache_policy: _core.CachePolicy | None = wmb_cache_policy


def require_policy(op: str, cache_policy: Any) -> _core.CachePolicy:
    if not isinstance(cache_policy, WholeMemoryCachePolicy):
        raise TypeError(
            f"[{op}] Expected cache_policy to be a WholeMemoryCachePolicy, got {cache_policy!r}."
        )
    if cache_policy.wmb_cache_policy is None:
        raise ValueError(f"[{op}] Expected a live cache_policy, got one that was destroyed.")
    return cache_policy.wmb_cache_policy


def create_wholememory_cache_policy(
    cache_comm: WholeMemoryCommunicator,
    *,
    memory_type: str = "chunked",
    memory_location: str = "cuda",
    access_type: str = "readonly",
    ratio: float = 0.5,
) -> WholeMemoryCachePolicy:
    """The ranks of `cache_comm` together hold up to `ratio` of the rows. Not collective."""
    op = "create_wholememory_cache_policy"
    memory = require_comm(op, cache_comm).memory(
        op,
        utils.str_to_wmb_wholememory_memory_type(memory_type),
        utils.str_to_wmb_wholememory_location(memory_location),
    )
    access = utils.str_to_wmb_wholememory_access_type(access_type)
    return WholeMemoryCachePolicy(
        _core.CachePolicy(op, memory, access, _checks.real(op, "ratio", ratio))
    )


def create_builtin_cache_policy(
    builtin_cache_type: str,
    embedding_memory_type: str,
    embedding_memory_location: str,
    access_type: str,
    cache_ratio: float,
    *,
    cache_memory_type: str = "",
    cache_memory_location: str = "",
) -> WholeMemoryCachePolicy | None:
    """Return a policy on "all_devices", the "local_node" or the "local_device". "none" is None."""
    kinds = ["none", *_BUILTIN_RANKS]
    if builtin_cache_type not in kinds:
        raise ValueError(
            f"[create_builtin_cache_policy] Expected builtin_cache_type among {', '.join(kinds)}, "
            f"got {builtin_cache_type!r}."
        )
    utils.str_to_wmb_wholememory_memory_type(embedding_memory_type)
    utils.str_to_wmb_wholememory_location(embedding_memory_location)
    if builtin_cache_type == "none":
        return None
    usual = embedding_memory_type if builtin_cache_type == "all_devices" else "chunked"
    memory_type = cache_memory_type or usual
    utils.str_to_wmb_wholememory_memory_type(memory_type)
    return create_wholememory_cache_policy(
        _BUILTIN_RANKS[builtin_cache_type](),
        memory_type="continuous" if builtin_cache_type == "local_device" else memory_type,
        memory_location=cache_memory_location or "cuda",
        access_type=access_type,
        ratio=cache_ratio,
    )


def destroy_wholememory_cache_policy(cache_policy: WholeMemoryCachePolicy | None) -> None:
    """The embeddings that were made with it keep their caches. It may be called twice."""
    if cache_policy is not None and getattr(cache_policy, "wmb_cache_policy", True) is not None:
        require_policy("destroy_wholememory_cache_policy", cache_policy)
        cache_policy.wmb_cache_policy = None
