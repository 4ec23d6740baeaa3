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
        _run_on_host(rank, size, master, main_func)
    else:
        hosts, size = _number(args, "world_size", "1"), _number(args, "local_size", "1")
        if hosts != 1:
            raise NotImplementedError(
                f"[{_OP}] This release supports only ranks on one host, got {hosts} hosts."
            )
        expect(_OP, size > 0, "a positive local size", size)
        if size == 1:
            _run_on_host(0, 1, master, main_func)
        else:
            processes: Any = torch.multiprocessing
            processes.spawn(_run_on_host, (size, master, main_func), size)


def _setting(args: Namespace, option: str, default: str | None) -> str:
    if (value := getattr(args, option)) != getattr(_Place, option):
        return str(value)
    variable = getattr(args, f"launch_env_name_{_OPTIONS[option][0]}")
    if (text := os.environ.get(variable, default)) is None:
        raise ValueError(f"[{_OP}] Expected --{option.replace('_', '-')} or {variable} to be set.")
    return text


def _number(args: Namespace, option: str, default: str | None = None) -> int:
    if not (text := _setting(args, option, default)).isdecimal():
        raise ValueError(f"[{_OP}] Expected {option} to be 0 or more, got {text!r}.")
    return int(text)


def _run_on_host(rank: int, size: int, master: _Place, main_func: Callable[[], object]) -> None:
    _run(replace(master, rank=rank, world_size=size, local_rank=rank, local_size=size), main_func)


def _run(place: _Place, main_func: Callable[[], object]) -> None:
    global _place
    _place = place
    for option, (_, variable) in _OPTIONS.items():
        os.environ[variable] = str(getattr(place, option))
    main_func()
