"""Chooses the device for `hopstore train`, and moves to it what fits."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import torch

from hopstore import _core, _gpu
from hopstore.comm import Communicator, comm_or_alone
from hopstore.table import Table
from hopstore.training.reach import Reach
from hopstore.training.spreading import Spreading, cache_sizes, fill_caches, with_sharded_graphs

_OP = "train"
_ON_DISK = "With --cache the features stay on disk, and each batch's go to the GPU."


@dataclass
class Placed:
    device: torch.device
    reach: Reach
    label: str  # The device, for the user.
    notes: list[str]
    backend: str = "gloo"  # What joins the ranks, if there are several.
    embedding_device: str = "cpu"


def place(
    reach: Reach,
    device: str,
    comm: Communicator | None = None,
    *,
    on_disk: bool = False,
    spreading: Spreading | None = None,
    embedding_dim: int = 0,
) -> Placed:
    """`device` is a name, or "auto" for a GPU if every rank has one that works. Collective.

    With `on_disk` the features stay where they are, whatever their size. Across hosts the rest is
    sharded, as `spreading` says.
    """
    comm = comm_or_alone(_OP, comm)
    spreading, notes = spreading or Spreading(), list[str]()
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
        if comm.num_hosts > 1:
            reach = _spread(reach, comm, spreading, _Room("cpu", 0, notes), on_disk)
        return Placed(torch.device("cpu"), reach, "the CPU", notes)

    name = f"cuda:{gpu}"
    free = _core.gpu_free_bytes(gpu)  # No rank moves its data before the next line.
    gpus = comm.core.all_gather(_identity(gpu), _OP)
    room = free // gpus.count(gpus[comm.rank]) // 2  # The rest is for the model and the batches.
    if comm.num_hosts > 1:  # All ranks must come to the same choices.
        least = min(map(int, comm.core.all_gather(b"%d" % room, _OP)))
        reach = _spread(reach, comm, spreading, left := _Room(name, least, notes), on_disk)
    else:
        reach = _moved(reach, left := _Room(name, room, notes), on_disk)
    learned_on = name if left.take_embeddings(reach, embedding_dim, comm) else "cpu"
    distinct = len(set(gpus))
    label = f"{name if distinct == 1 else f'{distinct} GPUs'} ({_core.gpu_info(gpu).name})"
    # NCCL refuses ranks that share a GPU.
    use_nccl = distinct == comm.size > 1 and torch.distributed.is_nccl_available()
    return Placed(
        torch.device(name), reach, label, notes, "nccl" if use_nccl else "gloo", learned_on
    )


@dataclass
class _Room:
    """What is left on a rank's GPU. The CPU has none, and needs no notes."""

    device: str
    left: int
    notes: list[str]

    def take(self, nbytes: int, otherwise: str) -> bool:
        if self.device != "cpu" and nbytes <= self.left:
            self.left -= nbytes
            return True
        self.note(otherwise)
        return False

    def take_features(self, reach: Reach, position: int, nbytes: int) -> bool:
        whose = "" if len(reach.nodes) == 1 else f" of {reach.nodes[position].name!r}"
        return self.take(
            nbytes,
            f"The features{whose} are too large for the GPU, so each batch's are copied to it.",
        )

    def take_graphs(self, reach: Reach) -> bool:
        """All or none, since one device samples."""
        nbytes = sum(each.graph.indptr.nbytes + each.graph.indices.nbytes for each in reach.edges)
        return self.take(nbytes, "The graph is too large for the GPU, so the CPU samples.")

    def take_embeddings(self, reach: Reach, dim: int, comm: Communicator) -> bool:
        """Collective. Each rank has its share of the rows, and of Adam's two tables like them."""
        rows = sum(-(-each.count // comm.size) for each in reach.nodes if each.x is None)
        self.left = min(map(int, comm.core.all_gather(b"%d" % self.left, _OP)))
        return self.take(
            3 * rows * dim * torch.float32.itemsize,
            "The embeddings are too large for the GPU, so they are trained in host memory.",
        )

    def note(self, text: str) -> None:
        if self.device != "cpu":
            self.notes.append(text)


def _moved(reach: Reach, room: _Room, on_disk: bool) -> Reach:
    """Move the graphs if they fit, and then each table that does."""
    if room.take_graphs(reach):
        reach = _with_graphs_on(reach, room.device)
    if on_disk:
        room.note(_ON_DISK)
        return reach
    nodes = list(reach.nodes)
    for i, each in enumerate(nodes):
        if each.x is not None and room.take_features(reach, i, each.x.nbytes):
            nodes[i] = replace(each, x=each.x.to(room.device))
    return replace(reach, nodes=nodes)


def _spread(
    reach: Reach, comm: Communicator, spreading: Spreading, room: _Room, on_disk: bool
) -> Reach:
    """Shard each table over the GPUs if it fits with its cache, and else in host memory."""
    reach = with_sharded_graphs(reach, comm, spreading.topology)
    if spreading.topology == "sharded":
        room.note("The graph is sharded across the hosts, so the CPU samples.")
    moves_graphs = spreading.topology == "host" and room.take_graphs(reach)
    if on_disk:
        room.note(_ON_DISK)
        if spreading.remote_cache > 0:
            room.notes.append("With --cache no features are remote, so --remote-cache is not used.")
    else:
        nodes, caches = list(reach.nodes), cache_sizes(reach, spreading.remote_cache)
        fewest = min(map(comm.hosts.count, comm.hosts))  # A host's ranks divide its cache.
        for i, each in enumerate(nodes):
            if each.x is not None:
                share = each.x.nbytes // comm.size + caches[i] // fewest
                fits = room.take_features(reach, i, share)
                nodes[i] = replace(each, x=_sharded(each.x, comm, room if fits else None))
        reach = replace(reach, nodes=nodes)
        fill_caches(reach, caches)
    return _with_graphs_on(reach, room.device) if moves_graphs else reach


def _sharded(table: Table, comm: Communicator, room: _Room | None) -> Table:
    if room is not None:
        try:
            return table.shard(comm, device=room.device)
        except (_core.GpuError, NotImplementedError) as error:  # Such as no peer access.
            room.note(f"Features stay in host memory, since the GPUs cannot share them: {error}")
    return table.shard(comm)


def _with_graphs_on(reach: Reach, device: str) -> Reach:
    return replace(reach, edges=[replace(e, graph=e.graph.to(device)) for e in reach.edges])


def _identity(gpu: int) -> bytes:
    """A launcher or a container may show each rank a GPU of its own, as number 0.

    The machine counts and not the host, since hosts that rehearse on one machine share its GPUs.
    """
    machine = _core.host_name().partition("/")[0]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    number = visible[gpu].strip() if gpu < len(visible) and visible[gpu] else str(gpu)
    return os.fsencode(f"{machine}/{os.environ.get('NVIDIA_VISIBLE_DEVICES')}/{number}")


def _working_gpu(device: str, comm: Communicator) -> int:
    if comm.size > 1 and device == "cuda":
        local_rank = comm.hosts[: comm.rank].count(comm.host)
        device = f"cuda:{local_rank % max(1, _core.num_gpus())}"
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
