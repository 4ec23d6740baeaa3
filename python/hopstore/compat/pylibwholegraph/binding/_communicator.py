"""The library's state, and its communicators."""

from __future__ import annotations

import subprocess
import sys
import weakref
from typing import TYPE_CHECKING, Any

from hopstore import _checks, _core
from hopstore.comm import Communicator
from hopstore.compat import _placement
from hopstore.compat.pylibwholegraph.binding._enums import (
    WholeMemoryDistributedBackend,
    WholeMemoryLogLevel,
    WholeMemoryMemoryLocation,
    WholeMemoryMemoryType,
    member,
)

if TYPE_CHECKING:
    from hopstore.compat.pylibwholegraph.binding._handle import PyWholeMemoryHandle

_communicators: weakref.WeakSet[PyWholeMemoryComm] = weakref.WeakSet()
_initialized = False
declared_size: int | None = None  # The world's, as the program gave it.


class PyWholeMemoryComm:
    def __init__(self, native: Communicator) -> None:
        self._native: Communicator | None = native
        self.handles: weakref.WeakSet[PyWholeMemoryHandle] = weakref.WeakSet()
        _communicators.add(self)

    @property
    def is_destroyed(self) -> bool:
        return self._native is None

    @property
    def native(self) -> Communicator:
        if self._native is None:
            raise ValueError("[communicator] Expected a live one, got one that was destroyed.")
        return self._native

    def get_rank(self) -> int:
        return self.native.rank

    def get_size(self) -> int:
        return self.native.size

    def barrier(self) -> None:
        """Wait first for torch's current stream, which may still be writing through a view."""
        torch = sys.modules.get("torch")
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        self.native.barrier()

    def memory(self, op: str, memory_type: Any, location: Any) -> _core.WholeMemory:
        return _core.WholeMemory(
            self.native.core,
            member(op, WholeMemoryMemoryType, memory_type),
            member(op, WholeMemoryMemoryLocation, location),
        )

    def support_type_location(self, memory_type: Any, location: Any) -> bool:
        memory = self.memory("support_type_location", memory_type, location)
        return memory.supports(_placement.gpu_in_use())

    def get_clique_info(self) -> tuple[bool, int, int, int, int, int]:
        """There is no multi-node NVLink domain."""
        return False, -1, -1, 0, -1, 0

    def get_distributed_backend(self) -> WholeMemoryDistributedBackend:
        return WholeMemoryDistributedBackend.DbNCCL

    def set_distributed_backend(self, backend: Any) -> None:
        op = "set_distributed_backend"
        chosen = member(op, WholeMemoryDistributedBackend, backend)
        if chosen != WholeMemoryDistributedBackend.DbNCCL:
            raise NotImplementedError(f"[{op}] hopstore offers only 'nccl', got {chosen.name}.")

    def detach(self) -> Communicator | None:
        """Destroy this object and its memory, and return the native one, still open."""
        for handle in list(self.handles):
            handle.release()
        native, self._native = self._native, None
        return native


def require_comm(op: str, comm: Any) -> PyWholeMemoryComm:
    comm = getattr(comm, "wmb_comm", comm)
    if not isinstance(comm, PyWholeMemoryComm) or comm.is_destroyed:
        got = "one that was destroyed" if isinstance(comm, PyWholeMemoryComm) else repr(comm)
        raise ValueError(f"[{op}] Expected a live WholeMemory communicator, got {got}.")
    return comm


def destroy_communicator(comm: PyWholeMemoryComm) -> None:
    """Free its memory too. It waits for no rank."""
    if (native := comm.detach()) is not None:
        native.close()


def check_init(log_level: Any) -> None:
    member("init", WholeMemoryLogLevel, log_level)
    if _initialized:
        raise RuntimeError("[init] Expected finalize to be called before a second init.")


def init(flags: int, log_level: Any = WholeMemoryLogLevel.LevInfo) -> None:
    global _initialized
    check_init(log_level)
    _initialized = True


def finalize() -> None:
    global _initialized, declared_size
    _initialized, declared_size = False, None
    for comm in list(_communicators):
        destroy_communicator(comm)


def fork_get_gpu_count() -> int:
    """Count the GPUs without starting CUDA here, so that the caller can still fork. -1: failed."""
    if _core.cuda_started() or not _core.cuda_version():
        return _core.num_gpus()
    code = "import hopstore; print(hopstore.num_gpus())"
    try:
        return int(subprocess.check_output([sys.executable, "-c", code]).split()[-1])
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        return -1


def equal_partition_plan(entry_count: int, world_size: int) -> int:
    op = "equal_partition_plan"
    return _core.even_partition(
        _checks.integer(op, "entry_count", entry_count),
        _checks.integer(op, "world_size", world_size, bits=32),
    )[0]
