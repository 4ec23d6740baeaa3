"""Runs a function on each rank, under mpirun, under torchrun or in processes of its own."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hopstore import _launch
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import expect
from hopstore.compat.pylibwholegraph.torch.initialize import DEFAULT_MASTER

_OP = "distributed_launch"

# Each option, what its variable's option is called, and that variable by default.
_OPTIONS = {
    "rank": ("world_rank", "RANK"),
    "world_size": ("world_size", "WORLD_SIZE"),
    "local_rank": ("local_rank", "LOCAL_RANK"),
    "local_size": ("local_size", "LOCAL_WORLD_SIZE"),
    "master_addr": ("master_addr", "MASTER_ADDR"),
    "master_port": ("master_port", "MASTER_PORT"),
}

# The variables of a rank's place on its host: torchrun's, Open MPI's and MPICH's.
_LOCAL_PLACES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


@dataclass(frozen=True)
class _Place:
    rank: int = -1
    world_size: int = -1
    local_rank: int = -1
    local_size: int = -1
    master_addr: str = ""
    master_port: int = -1


_place = _Place()


def get_rank() -> int:
    return _place.rank


def get_world_size() -> int:
    return _place.world_size


def get_local_rank() -> int:
    return _place.local_rank


def get_local_size() -> int:
    return _place.local_size


def get_master_addr() -> str:
    return _place.master_addr


def get_master_port() -> int:
    return _place.master_port


def is_main_process() -> bool:
    return _place.rank == 0


def add_distributed_launch_options(parser: ArgumentParser) -> None:
    parser.add_argument("--launch-agent", default="mpi", help="mpi, pytorch or spawn")
    for option, (name, variable) in _OPTIONS.items():
        flag, unset = f"--{option.replace('_', '-')}", getattr(_Place, option)
        parser.add_argument(flag, type=type(unset), default=unset, help=f"instead of {variable}")
        parser.add_argument(
            f"--launch-env-name-{name.replace('_', '-')}",
            default=variable,
            help=f"the variable that stands in for {flag}",
        )


def distributed_launch(args: Namespace, main_func: Callable[[], object]) -> None:
    """Call `main_func` on each rank, where `get_rank` and the others then answer."""
    agent = args.launch_agent
    expect(_OP, agent in ("mpi", "pytorch", "spawn"), "mpi, pytorch or spawn", repr(agent))
    master = _Place(
        master_addr=_setting(args, "master_addr", DEFAULT_MASTER["MASTER_ADDR"]),
        master_port=_number(args, "master_port", DEFAULT_MASTER["MASTER_PORT"]),
    )
    if agent == "pytorch":
        names = "rank", "world_size", "local_rank", "local_size"
        ranks: dict[str, Any] = {name: _number(args, name) for name in names}
        _run(replace(master, **ranks), main_func)
    elif agent == "mpi":
        rank, size = _launch.rank_and_size()
        own, count = _place_on_host() or (rank, size)
        _run(
            replace(master, rank=rank, world_size=size, local_rank=own, local_size=count), main_func
        )
    else:  # Here the rank and the world's size count hosts.
        hosts, size = _number(args, "world_size", "1"), _number(args, "local_size", "1")
        host = _number(args, "rank", "0") if hosts != 1 else 0
        expect(_OP, host < hosts, f"a host's rank in [0, {hosts})", host)
        expect(_OP, size > 0, "a positive local size", size)
        first = replace(master, rank=host * size, world_size=hosts * size, local_size=size)
        if size == 1:
            _run_on_host(0, first, main_func)
        else:
            processes: Any = torch.multiprocessing
            processes.spawn(_run_on_host, (first, main_func), size)


def _setting(args: Namespace, option: str, default: str | None) -> str:
    if (value := getattr(args, option)) != getattr(_Place, option):
        return str(value)
    variable = getattr(args, f"launch_env_name_{_OPTIONS[option][0]}")
    if (text := os.environ.get(variable, default)) is None:
        raise ValueError(f"[{_OP}] Expected --{option.replace('_', '-')} or {variable} to be set.")
    return text


def _number(args: Namespace, option: str, default: str | None = None) -> int:
    return _parsed(option, _setting(args, option, default))


def _parsed(name: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"[{_OP}] Expected {name} to be 0 or more, got {text!r}.")
    return int(text)


def _place_on_host() -> tuple[int, int] | None:
    for rank, size in _LOCAL_PLACES:
        if rank in os.environ and size in os.environ:
            return _parsed(rank, os.environ[rank]), _parsed(size, os.environ[size])
    return None


def _run_on_host(local_rank: int, first: _Place, main_func: Callable[[], object]) -> None:
    _run(replace(first, rank=first.rank + local_rank, local_rank=local_rank), main_func)


def _run(place: _Place, main_func: Callable[[], object]) -> None:
    global _place
    _place = place
    for option, (_, variable) in _OPTIONS.items():
        os.environ[variable] = str(getattr(place, option))
    main_func()
