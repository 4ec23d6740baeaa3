"""compat.install() and `python -m hopstore.compat`. Only one program here imports torch."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from unittest import mock

import pytest
from process_support import run
from rank_support import run_ranks

NOTICE = "those calls do nothing"

without_rapids = pytest.mark.skipif(
    any(map(find_spec, ["rmm", "pylibcugraph", "cugraph"])), reason="RAPIDS is installed"
)


def _python(folder, *arguments, **files):
    for name, code in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(code))
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=200)


def test_upstream_names_are_the_same_modules_ahead_of_installed_ones(tmp_path):
    (tmp_path / "pylibwholegraph.py").write_text("installed = True")
    code = """
        import importlib, pkgutil, sys
        import hopstore.compat
        sys.modules["torch"] = None  # As if it were not installed.

        import pylibwholegraph
        try:
            hopstore.compat.install()
        except RuntimeError as error:
            print("before pylibwholegraph is imported" in str(error))
        del sys.modules["pylibwholegraph"]
        hopstore.compat.install()
        hopstore.compat.install()

        from pylibwholegraph.torch.distributed_launch import distributed_launch
        import cugraph_pyg, pylibwholegraph
        assert cugraph_pyg is hopstore.compat.cugraph_pyg and pylibwholegraph.__version__
        assert pylibwholegraph.binding.wholememory_binding.finalize
        found = pkgutil.walk_packages(pylibwholegraph.__path__, "pylibwholegraph.")
        names = [module.name for module in found]
        for name in names:
            module = importlib.import_module(name)
            assert module is sys.modules["hopstore.compat." + name]
            assert module.__spec__.name == "hopstore.compat." + name
        assert pylibwholegraph.torch.distributed_launch is distributed_launch
        print("pylibwholegraph.binding.wholememory_binding" in names)
        print(importlib.util.find_spec("pylibwholegraph.absent"))
        try:
            pylibwholegraph.torch.wholegraph_ops.generate_random_positive_int_cpu(0, 0, 1)
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert run(tmp_path, code).split() == ["True", "True", "None", "torch"]


def test_the_runner_gives_graphlearn_and_dislib_their_names(tmp_path):
    code = """
        import importlib.util, sys
        sys.modules["pycompss"] = None  # An installed dislib then cannot run.
        import dislib as ds
        from dislib.data.array import Array
        from dislib.data.tensor import shuffle

        assert shuffle is ds.data.tensor.shuffle and type(ds.array([[1]], (1, 1))) is Array
        print(ds.__name__, importlib.util.find_spec("graphlearn_torch").origin.split("/")[-3])
    """
    result = _python(tmp_path, "-m", "hopstore.compat", "main.py", main=code, graphlearn_torch="")
    assert result.stdout.split() == ["hopstore.compat.dislib", "compat"], result.stderr


def test_of_an_installed_dislib_only_the_tensor_names_are_replaced(tmp_path):
    (tmp_path / "dislib/data").mkdir(parents=True)
    files = {
        "dislib/__init__": "from dislib.data.array import array\nfrom_array = kron = 'theirs'",
        "dislib/data/__init__": "",
        "dislib/data/array": "import pycompss\narray = 'theirs'",
        "dislib/data/tensor": "shuffle = 'theirs'",
        "dislib/trainer": "from dislib.data.tensor import shuffle",
    }
    code = """
        import sys
        if sys.argv[1:]:
            sys.modules["pycompss"] = None
        import dislib as ds
        from hopstore.compat.dislib.data import tensor

        assert ds.data.tensor is tensor and ds.from_array is tensor.from_array
        import dislib.trainer
        print(ds.array, ds.kron, dislib.trainer.shuffle is tensor.shuffle)
    """
    start = "-m", "hopstore.compat", "main.py"
    result = _python(tmp_path, *start, main=code, pycompss="", **files)
    assert result.stdout.split() == ["theirs", "theirs", "True"], result.stderr
    result = _python(tmp_path, *start, "without PyCOMPSs")
    assert "needs PyCOMPSs" in result.stderr and "No module named 'dislib.trainer'" in result.stderr


def test_install_reaches_children_and_keeps_the_users_sitecustomize(tmp_path):
    script = """
        import multiprocessing, sys
        import hopstore.compat

        def child(rank, size):
            import sitecustomize, pylibwholegraph
            print(pylibwholegraph.__name__, sitecustomize.runs, flush=True)

        def failing(rank, size):
            sys.exit(3 * rank)

        if __name__ == "__main__":
            hopstore.compat.install()
            from pylibwholegraph.utils.multiprocess import multiprocess_run
            multiprocess_run(1, child)
            process = multiprocessing.get_context("forkserver").Process(target=child, args=(0, 1))
            process.start()
            process.join()
            multiprocess_run(2, failing)
    """
    own = "import sys; runs = sys.runs = getattr(sys, 'runs', 0) + 1"
    result = _python(tmp_path, "main.py", main=script, sitecustomize=own)
    assert result.stdout.split() == ["hopstore.compat.pylibwholegraph", "1"] * 2, result.stderr
    assert "status 0, got [0, 3]" in result.stderr


def test_the_runner_passes_arguments_options_and_the_status(tmp_path):
    code = """
        import sys, pylibwholegraph
        print(__name__, sys.argv[1:], sys.flags.optimize)
        sys.exit(7)
    """
    for start in (["-O", "-m", "hopstore.compat", "main.py"], ["-Omhopstore.compat", "-m", "main"]):
        result = _python(tmp_path, *start, "-m", "--help", main=code)
        assert result.stdout == "__main__ ['-m', '--help'] 1\n"
        assert (result.returncode, result.stderr) == (7, "")
    for arguments, text in [([], "usage"), (["absent.py"], "absent.py")]:
        result = _python(tmp_path, "-m", "hopstore.compat", *arguments)
        assert result.returncode == 2 and text in result.stderr


@without_rapids
def test_the_runner_stands_in_for_absent_packages_alone_and_says_so_once(tmp_path):
    code = """
        from pylibwholegraph.utils.multiprocess import multiprocess_run

        def worker(rank, size):
            import rmm
            rmm.reinitialize(devices=rank, pool_allocator=False)
            rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(None))
            from pylibcugraph import comms
            comms.cugraph_comms_init(rank, size, uid=comms.cugraph_comms_create_unique_id())
            comms.cugraph_comms_shutdown()
            assert not hasattr(rmm, "DeviceBuffer")

        if __name__ == "__main__":
            multiprocess_run(2, worker)
            import cugraph
            print(cugraph.installed)
            import cugraph.gnn
    """
    result = _python(tmp_path, "-m", "hopstore.compat", "main.py", main=code, cugraph="installed=1")
    assert result.stdout == "1\n", result.stderr
    assert result.stderr.count(NOTICE) == 1 and "No module named 'cugraph.gnn'" in result.stderr


@without_rapids
def test_dask_does_not_find_the_stand_in_for_rmm(tmp_path):
    pytest.importorskip("distributed")
    code = "import sys, distributed; print('rmm' in sys.modules)"
    result = _python(tmp_path, "-m", "hopstore.compat", "main.py", main=code)
    assert result.stdout == "False\n" and NOTICE not in result.stderr


def _allocators(_):
    import torch

    from hopstore import _core, _gpu
    from hopstore.compat import _setup_calls

    has_cupy = find_spec("cupy") is not None
    _setup_calls.request()
    _setup_calls.inherit()
    assert (find_spec("cupy") is not None) == has_cupy

    from rmm.allocators.cupy import rmm_cupy_allocator
    from rmm.allocators.torch import rmm_torch_allocator

    torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
    with pytest.raises(AttributeError):  # Any other allocator still reaches torch.
        torch.cuda.change_current_allocator(None)
    if hasattr(torch.cuda, "use_mem_pool"):
        with torch.cuda.use_mem_pool(torch.cuda.MemPool(rmm_torch_allocator.allocator())):
            pass
    if not has_cupy:
        import cupy

        cupy.cuda.Device(0).use()
        cupy.cuda.set_allocator(rmm_cupy_allocator)
        with mock.patch.object(_core, "cuda_started", return_value=True):
            assert _gpu.free_caches()  # What a full GPU leads to.


@without_rapids
def test_torch_and_cupy_pass_over_rmms_allocators():
    run_ranks(1, _allocators)


def test_a_script_for_upstream_runs_under_torchrun(tmp_path):
    code = """
        import os
        import pylibwholegraph.torch as wgth

        comm = wgth.get_global_communicator()
        os.write(1, f"{comm.get_rank()}/{comm.get_size()} ".encode())
        wgth.finalize()
    """
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = _python(tmp_path, "-m", "hopstore.compat", *torchrun, *local, "main.py", main=code)
    assert sorted(result.stdout.split()) == ["0/2", "1/2"], result.stderr
