"""Stands in for absent RAPIDS packages, as far as cugraph-pyg's scripts call them to set up."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

# "PID FD INODE" of a pipe with one byte in it. The process that gets the byte gives the notice.
_VARIABLE = "HOPSTORE_COMPAT_SETUP_CALLS"


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _Inert:
    """A memory resource, a device, a pool or an allocator that is never used."""

    __init__ = use = free_all_blocks = _nothing

    def allocator(self) -> _Inert:
        return self


def _cupy_allocator(nbytes: int) -> Any:
    return sys.modules["cupy"].get_default_memory_pool().malloc(nbytes)


_COMMS = {
    "cugraph_comms_create_unique_id": lambda: bytes(128),
    "cugraph_comms_init": _nothing,
    "cugraph_comms_shutdown": _nothing,
}
_RESOURCES = "Cuda", "CudaAsync", "Managed", "Pool"

_MODULES: dict[str, dict[str, Any]] = {
    "rmm": {"reinitialize": _nothing},
    "rmm.allocators": {},
    "rmm.allocators.cupy": {"rmm_cupy_allocator": _cupy_allocator},
    "rmm.allocators.torch": {"rmm_torch_allocator": _Inert()},
    "rmm.mr": {
        **{f"{kind}MemoryResource": _Inert for kind in _RESOURCES},
        "get_current_device_resource": _Inert,
        "set_current_device_resource": _nothing,
        "set_per_device_resource": _nothing,
    },
    "pylibcugraph": {},
    "pylibcugraph.comms": _COMMS,
    "cugraph": {},
    "cugraph.gnn": _COMMS,
    "cugraph.testing": {},
    "cugraph.testing.mg_utils": {"enable_spilling": _nothing},
    # What libraries, hopstore included, use of a CuPy that they find imported.
    "cupy": {"ndarray": type("ndarray", (), {}), "get_default_memory_pool": _Inert},
    "cupy.cuda": {"Device": _Inert, "set_allocator": _nothing},
}


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in _MODULES:
            return import_module(f"{self.__name__}.{name}")
        raise AttributeError(
            f"[compat] {self.__name__.partition('.')[0]} is not installed. hopstore stands in only "
            f"for its set-up calls, and not for {self.__name__}.{name}."
        )


class _StandIns:
    """A finder and its loader. It is asked last, so a package that is installed wins."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Only a script that sets up an absent rmm gets a CuPy: others may be asking if it is there.
        needed = "rmm" if name == "cupy" else name.rpartition(".")[0]
        if name not in _MODULES or (needed and not isinstance(sys.modules.get(needed), _StandIn)):
            return None
        if not needed and _importer() in ("dask", "distributed"):  # They too are only asking.
            return None
        return ModuleSpec(name, _StandIns, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        vars(module).update(_MODULES[module.__name__])
        if module.__name__ == "rmm.allocators.torch":
            _teach_torch()
        _give_notice()


def _importer() -> str:
    """Return the package whose `import` statement a finder was called for."""
    frames = traceback.walk_stack(sys._getframe(2))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames)
    return next((name for name in packages if "importlib" not in name), "")


def request() -> None:
    """Have the program that this process becomes, and its children, use the stand-ins."""
    if _VARIABLE in os.environ:
        return
    reader, writer = os.pipe()
    if os.environ.get("LOCAL_RANK", "0") == "0":  # A launcher may start a runner for each rank.
        os.write(writer, b"!")
    os.close(writer)
    os.set_inheritable(reader, True)
    os.environ[_VARIABLE] = f"{os.getpid()} {reader} {os.fstat(reader).st_ino}"


def inherit() -> None:
    if _VARIABLE in os.environ and _StandIns not in sys.meta_path:
        sys.meta_path.append(_StandIns)


@functools.cache
def _give_notice() -> None:
    with contextlib.suppress(KeyError, OSError, ValueError):  # The runner may be gone.
        process, descriptor, inode = map(int, os.environ[_VARIABLE].split())
        pipe = Path(f"/proc/{process}/fd/{descriptor}")
        if pipe.stat().st_ino == inode:
            with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as token:
                if not token.read(1):
                    return
    print(
        "[compat] This program sets up rmm or cuGraph, which hopstore does not need. Where they "
        "are not installed, those calls do nothing.",
        file=sys.stderr,
    )


def _teach_torch() -> None:
    """Make the calls that take rmm's allocator for torch pass over the stand-in."""
    cuda = import_module("torch").cuda
    for module in (cuda, cuda.memory):
        for name, instead in (
            ("change_current_allocator", _nothing),
            ("use_mem_pool", contextlib.nullcontext),
        ):
            if hasattr(module, name):
                setattr(module, name, _unless_inert(getattr(module, name), instead))
    if hasattr(cuda, "MemPool"):
        cuda.MemPool = _unless_inert(cuda.MemPool, _Inert)


def _unless_inert(call: Callable[..., Any], instead: Callable[[], Any]) -> Callable[..., Any]:
    @functools.wraps(call, updated=())
    def choosing(*args: Any, **kwargs: Any) -> Any:
        is_inert = any(isinstance(value, _Inert) for value in (*args, *kwargs.values()))
        return instead() if is_inert else call(*args, **kwargs)

    return choosing
