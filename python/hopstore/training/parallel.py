"""Several ranks that train one model, with DistributedDataParallel.

A rank that waits in gloo or NCCL cannot be told that another has failed. So the ranks meet in
hopstore's communicator before each of torch's collectives, and enter it only if all have come.
"""

# No postponed annotations: torch checks those of a communication hook.

import contextlib
import dataclasses
import traceback
import weakref
from collections.abc import Callable, Iterator

import torch
from torch import distributed, nn
from torch._C._distributed_c10d import GradBucket

from hopstore._core import CommError
from hopstore._torch_group import destroy_default_group
from hopstore.comm import Communicator
from hopstore.io.dataset import Dataset
from hopstore.io.sharding import require_same_dataset
from hopstore.settings import get_num_threads
from hopstore.training.meeting import open_store, patience
from hopstore.training.options import Options
from hopstore.training.spreading import Spreading
from hopstore.training.team import Team

_OP = "train"


class ParallelTeam(Team):
    def __init__(self, comm: Communicator) -> None:
        self.rank, self.size = comm.rank, comm.size
        self.replicas: list[nn.Module] = []  # Nothing else keeps them, and they keep the group.
        self.comm = self._comm = comm
        self._failure: BaseException | None = None

    def replica(self, model: nn.Module) -> Callable[..., list[torch.Tensor]]:
        self._comm.core.barrier(_OP)
        replica = nn.parallel.DistributedDataParallel(model)
        replica.register_comm_hook(self, ParallelTeam._add_up)
        self.replicas.append(replica)
        return weakref.proxy(replica)

    def backward(self, loss: torch.Tensor) -> None:
        super().backward(loss)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _add_up(self, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
        """Sum where torch would average, since each loss is already weighted."""
        if self._failure is None:
            try:
                self._comm.core.barrier(_OP)
                # The order of a sum over three ranks depends on its place in the buffer, and torch
                # rearranges the buckets after a process's first step. A resumed run would differ.
                for part in bucket.gradients() if self.size > 2 else [bucket.buffer()]:
                    distributed.all_reduce(part)
            except BaseException as error:  # autograd would make a RuntimeError of it.
                self._failure = error
        done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done


def require_same_run(
    comm: Communicator, dataset: Dataset, options: Options, spreading: Spreading, *, on_disk: bool
) -> None:
    require_same_dataset(_OP, comm, dataset)
    comm.require_same(_OP, **dataclasses.asdict(options), **dataclasses.asdict(spreading))
    if comm.num_hosts > 1:  # There it decides whether the features are sharded.
        comm.require_same(_OP, **{"choice of whether to use --cache": on_disk})


@contextlib.contextmanager
def joined(comm: Communicator, backend: str) -> Iterator[Team]:
    """Run a block on all ranks together, with torch's process group. One that is there is used."""
    torch.set_num_threads(min(torch.get_num_threads(), get_num_threads()))
    team, is_ours = ParallelTeam(comm), not distributed.is_initialized()
    try:
        # A failure is passed on before the group ends, as NCCL may wait there for the others.
        with comm.together(_OP):
            if is_ours:
                _start_group(comm, backend)
            yield team
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # They may hold a replica.
        raise
    finally:
        team.replicas.clear()
        if is_ours and (backend == "gloo" or comm.is_open):
            destroy_default_group()


def _start_group(comm: Communicator, backend: str) -> None:
    store = open_store(comm)
    comm.core.barrier(_OP)
    try:
        distributed.init_process_group(
            backend, store=store, rank=comm.rank, world_size=comm.size, timeout=patience(comm)
        )
    except RuntimeError as error:
        raise CommError(
            f"[{_OP}] Expected {backend} to connect the ranks, but it did not. "
            f"{backend.upper()}_SOCKET_IFNAME chooses its network interface. torch says: {error}"
        ) from error
