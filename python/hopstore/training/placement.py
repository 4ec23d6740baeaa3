"""Chooses the device for `hopstore train`, and moves to it what fits."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import torch

from hopstore import _core, _gpu
from hopstore.comm import Communicator
from hopstore.table import Table
from hopstore.training.reach import Reach

_OP = "train"


@dataclass
class Placed:
    device: torch.device
    reach: Reach
    label: str  # The device, for the user.
    notes: list[str]
    backend: str = "gloo"  # What joins the ranks, if there are several.


def place(
    reach: Reach, device: str, comm: Communicator | None = None, *, on_disk: bool = False
) -> Placed:
    """`device` is a name, or "auto" for a GPU if every rank has one that works. Collective.

    With `on_disk` the features stay where they are, whatever their size.
    """
    comm = comm or Communicator(Communicator.unique_id(), 0, 1)
    notes = []
    try:
        with comm.together(_OP):
            gpu = _working_gpu("cuda" if device == "auto" else device, comm)
    except (_core.GpuError, MemoryError) as error:
        if device != "auto":
            raise
        gpu = -1
        if torch.cuda.is_available() or _core.num_gpus() > 0:
            notes.append(f"The GPU is not used: {error}")
    comm.require_same(_OP, **{"kind of device": "cpu" if gpu < 0 else "cuda"})
    if gpu < 0:
        return Placed(torch.device("cpu"), reach, "the CPU", notes)

    name = f"cuda:{gpu}"
    free = _core.gpu_free_bytes(gpu)  # No rank moves its data before the next line.
    gpus = comm.core.all_gather(_identity(gpu), _OP)
    room = free // gpus.count(gpus[comm.rank]) // 2  # The rest is for the model and the batches.
    reach = _moved(reach, name, room, on_disk, notes)
    distinct = len(set(gpus))
    label = f"{name if distinct == 1 else f'{distinct} GPUs'} ({_core.gpu_info(gpu).name})"
    # NCCL refuses ranks that share a GPU.
    use_nccl = distinct == comm.size > 1 and torch.distributed.is_nccl_available()
    return Placed(torch.device(name), reach, label, notes, "nccl" if use_nccl else "gloo")


def _moved(reach: Reach, device: str, room: int, on_disk: bool, notes: list[str]) -> Reach:
    """Move all graphs or none, since one device samples, and then each table that fits."""
    edges, nodes = reach.edges, list(reach.nodes)
    graph_bytes = sum(each.graph.indptr.nbytes + each.graph.indices.nbytes for each in edges)
    if graph_bytes <= room:
        edges = [replace(each, graph=each.graph.to(device)) for each in edges]
        room -= graph_bytes
    else:
        notes.append("The graph is too large for the GPU, so the CPU samples.")
    if on_disk:
        notes.append("With --cache the features stay on disk, and each batch's go to the GPU.")
        return replace(reach, edges=edges)
    for i, each in enumerate(reach.nodes):
        if each.x is None:
            continue
        if each.x.nbytes <= room:
            nodes[i], room = replace(each, x=each.x.to(device)), room - each.x.nbytes
        else:
            whose = "The features" if len(nodes) == 1 else f"The features of {each.name!r}"
            notes.append(f"{whose} are too large for the GPU, so each batch's are copied to it.")
    return replace(reach, nodes=nodes, edges=edges)


def _identity(gpu: int) -> bytes:
    """A launcher may show each rank a GPU of its own, as number 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return os.fsencode(visible[gpu].strip() if gpu < len(visible) and visible[gpu] else str(gpu))


def _working_gpu(device: str, comm: Communicator) -> int:
    if comm.size > 1 and device == "cuda":
        # All ranks are on one host, so the rank is the launcher's LOCAL_RANK.
        device = f"cuda:{comm.rank % max(1, _core.num_gpus())}"
    gpu = _gpu.torch_gpu(_OP, device)
    if gpu < 0:
        return gpu
    if comm.size > 1:
        torch.cuda.set_device(gpu)  # Or every rank would also start CUDA on the first GPU.
    # Another job may have filled it, or either build may have no code for it.
    Table.zeros(1, device=gpu).gather([0])
    try:
        torch.ones(1, device=f"cuda:{gpu}").sum().item()
    except RuntimeError as error:
        raise _core.GpuError(f"[{_OP}] torch cannot use cuda:{gpu}: {error}") from error
    return gpu
