"""ds-tensors on a Dask cluster. It starts once, in a program of its own: Dask changes the
environment, logging and pickling of the process that runs it."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(find_spec("distributed") is None, reason="needs the dask extra")
def test_two_workers_agree_with_numpy_keep_the_data_and_survive_a_kill(tmp_path):
    command = [sys.executable, Path(__file__).with_name("dislib_cluster.py"), tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
