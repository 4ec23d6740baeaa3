"""The low-level module."""

import itertools

import numpy as np
import pytest
import simulated
import torch
from wholegraph_support import assert_equal, refuses, run

import hopstore.compat.pylibwholegraph.binding.wholememory_binding as wmb
import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.torch import utils
from hopstore.compat.pylibwholegraph.torch import wholegraph_env as env
from hopstore.compat.pylibwholegraph.torch.dlpack_utils import torch_import_from_dlpack

Dt, Mt, Ml = wmb.WholeMemoryDataType, wmb.WholeMemoryMemoryType, wmb.WholeMemoryMemoryLocation


def test_names_and_numbers(tmp_path):
    names = ["float32", "float16", "float64", "bfloat16", "int32", "int64", "int16", "int8"]
    for number, dtype in enumerate((getattr(torch, name) for name in names), 1):
        assert utils.torch_dtype_to_wholememory_dtype(dtype) == number
        assert utils.wholememory_dtype_to_torch_dtype(Dt(number)) == dtype
    refuses(ValueError, utils.torch_dtype_to_wholememory_dtype, torch.uint8)
    refuses(ValueError, utils.wholememory_dtype_to_torch_dtype, Dt.DtCount)
    assert (wmb.equal_partition_plan(5, 4), wmb.equal_partition_plan(0, 2)) == (2, 0)
    assert wg.get_part_file_list("a", 2) == ["a_part_0_of_2", "a_part_1_of_2"]
    (tmp_path / "x").write_bytes(b"abc")
    assert utils.get_file_size(tmp_path / "x") == 3
    for path in (tmp_path, tmp_path / "absent"):
        refuses(ValueError, utils.get_file_size, path)


def _handles(world, device):
    comm, rank = world.wmb_comm, world.get_rank()
    for kind, location in itertools.product(list(Mt)[1:], list(Ml)[1:]):
        handle = wmb.malloc(5 * 24, comm, kind, location, 24, np.uintp([1, 4]))
        assert (handle.get_memory_type(), handle.get_memory_location()) == (kind, location)
        assert handle.get_communicator() is comm
        view = (
            torch_import_from_dlpack,
            Dt.DtInt64,
            location if simulated.FOLDER else Ml.MlDevice,
            0,
        )
        own, start = handle.get_local_flatten_tensor(*view)
        assert (start, len(own)) == [(0, 3), (3, 12)][rank]
        assert_equal(
            own.copy_(torch.arange(start, start + len(own))), range(15)[start:][: len(own)]
        )
        comm.barrier()
        if kind == Mt.MtContinuous or (kind, location) == (Mt.MtChunked, Ml.MlHost):
            assert_equal(handle.get_global_flatten_tensor(*view)[0], range(15))
        else:
            refuses(ValueError, handle.get_global_flatten_tensor, *view)
        if kind <= Mt.MtChunked:
            chunks, starts = handle.get_all_chunked_flatten_tensor(*view)
            assert starts == [0, 3]
            assert_equal(torch.cat(chunks), range(15))
        else:
            refuses(ValueError, handle.get_all_chunked_flatten_tensor, *view)
        wmb.free(handle)
        wmb.free(handle)
        refuses(ValueError, handle.get_local_flatten_tensor, *view)
    refuses(TypeError, wmb.free, None)
    refuses(TypeError, wg.destroy_wholememory_tensor, None)
    odd = wmb.malloc(6, comm, Mt.MtChunked, Ml.MlDevice, 3)
    refuses(ValueError, odd.get_local_flatten_tensor, *view).match("whole items")
    refuses(ValueError, wmb.malloc, 24, comm, Mt.MtChunked, Ml.MlHost, [8, 7][rank])
    refuses(NotImplementedError, wmb.malloc, 24, comm, Mt.MtNone, Ml.MlHost, 8)
    assert not comm.support_type_location(Mt.MtChunked, Ml.MlNone)

    matrix = wmb.create_wholememory_matrix(Dt.DtHalf, 9, 3, 5, comm, Mt.MtChunked, Ml.MlHost)
    array = wmb.create_wholememory_array(Dt.DtInt, 9, comm, Mt.MtDistributed, Ml.MlDevice)
    part = matrix.get_sub_tensor([6, 1], [-1, -1])
    assert (part.dtype, part.shape, part.stride()) == (Dt.DtHalf, (3, 2), (5, 1))
    assert (part.storage_offset(), array.stride(), array.dim()) == (31, (1,), 1)
    assert (part.get_local_entry_start(), part.get_local_entry_count()) == [(0, 5), (5, 4)][rank]
    chunks = part.get_all_chunked_tensor(torch_import_from_dlpack, Ml.MlHost, -1)
    assert [len(chunk) for chunk in chunks] == [0, 3]
    assert wg.WholeMemoryTensor(matrix).dtype == torch.float16
    assert wmb.py_get_wholememory_tensor_count() == 3
    wmb.destroy_wholememory_tensor(part)
    assert wmb.py_get_wholememory_tensor_count() == 2
    wmb.finalize()
    assert wmb.py_get_wholememory_tensor_count() == 0 and world.wmb_comm is None
    wg.get_global_communicator().barrier()


def test_handles_and_tensors(device):
    run(2, device, _handles)


def _env_op(_, device):
    assert (wmb.fork_get_gpu_count() > 0) == (device != "cpu")
    source, out = torch.tensor([0.5, 2], device=device), torch.zeros(3, 4, device=device)
    wrapped = [env.wrap_torch_tensor(source), env.wrap_torch_tensor(out[:, :2])]
    contexts = [env.TorchMemoryContext() for _ in range(3)]
    numbers = [context.get_c_context() for context in contexts]
    op, rest = wmb.wholememory_env_test_cython_op, (env.get_wholegraph_env_fns(), env.get_stream())

    op(*wrapped, 0, numbers[1], 0, 3, *rest)
    assert [context.get_tensor() is None for context in contexts] == [True, False, True]
    op(*wrapped, *numbers, 3, *rest)
    expected = np.arange(3)[:, None] + [0.5, 2]
    assert_equal(out, np.pad(expected, [(0, 0), (0, 2)]))
    for context, place in zip(contexts, [device, "cpu", "cpu"], strict=True):
        assert str(context.get_tensor().device) == place
        assert_equal(context.get_tensor(), expected)
        context.free()
        assert context.get_tensor() is None
    with pytest.raises(ValueError, match="Expected an output"):
        op(*wrapped, *numbers, 4, *rest)
    with pytest.raises(ValueError, match="12345"):
        op(*wrapped, 12345, 0, 0, 3, *rest)
    assert wmb.py_get_wholememory_tensor_count() == 2
    wrapped.clear()
    assert wmb.py_get_wholememory_tensor_count() == 0


def test_the_op_that_tests_allocation(device):
    run(1, device, _env_op)
