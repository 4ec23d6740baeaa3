"""Runs a section on ranks of its own, which take every turn together."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from unittest import mock

import numpy as np
from plan import Section
from report import report
from turns import take_turns


def _run_rank(section: Section, rank: int, size: int, folder: str, is_host: bool) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), TORCHELASTIC_RUN_ID=folder)
    if is_host:
        os.environ["HOPSTORE_HOST_ID"] = str(rank)
        import_module("cases_ranks").gloo()  # The hosts meet in its store.
    comm = import_module("cases_ranks").comm()
    trials = {
        name: getattr(import_module(f"cases_{entry.worker}"), entry.case)(**entry.arguments)
        for name, entry in section.entries.items()
    }
    figures = take_turns(
        section, lambda name, seed: trials[name](np.random.default_rng([*seed, rank]))
    )
    if rank == 0:
        print("\n".join(report(section, figures)), flush=True)
    comm.barrier()
    os._exit(0)  # Tearing down a gloo group may deadlock.


def run_on_ranks(
    section: Section, size: int, *, as_hosts: bool = False, variables: Mapping[str, str] = {}
) -> None:
    """With `as_hosts` each rank counts as a host, and they talk over the loopback."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, variables):
        ranks = [
            context.Process(target=_run_rank, args=(section, rank, size, folder, as_hosts))
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        sys.exit(f"A rank failed in the section {section.title!r}.")
