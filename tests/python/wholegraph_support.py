"""What the tests of pylibwholegraph share."""

import numpy as np
import pytest
import torch
from rank_support import run_ranks

import hopstore.compat.pylibwholegraph.torch as wg

TYPES = ["continuous", "chunked", "distributed", "hierarchy"]
LOCATIONS = ["cpu", "cuda"]

every_size = pytest.mark.parametrize("size", [1, 2, 3, 4])


def _with_world(_, work, device, *args):
    world = wg.get_global_communicator()
    result = work(world, device, *args)
    wg.finalize()
    return result


def run(size, device, work, *args):
    """Calls `work(comm, device, *args)` on ranks that see a GPU only if `device` is one."""
    return run_ranks(size, _with_world, work, device, *args, env=hiding_gpus(device))


def hiding_gpus(device="cpu"):
    return {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}


def holding(comm, values, memory_type="continuous", location="cuda", dtype=None, **options):
    """A tensor of `values`, each row written by its owner."""
    values = torch.as_tensor(values, dtype=dtype)
    tensor = wg.create_wholememory_tensor(
        comm, memory_type, location, values.shape, values.dtype, **options
    )
    own, first = tensor.get_local_tensor(host_view=location == "cpu")
    own.copy_(values[first : first + len(own)])
    comm.barrier()
    return tensor


def refuses(error, call, *args, **kwargs):
    with pytest.raises(error) as caught:
        call(*args, **kwargs)
    return caught


def rows_of(tensor):
    return tensor.gather(torch.arange(tensor.shape[0]))


def assert_equal(tensor, expected):
    tensor = tensor.cpu()
    got = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    assert got.shape == np.shape(expected)
    np.testing.assert_array_equal(got, expected)
