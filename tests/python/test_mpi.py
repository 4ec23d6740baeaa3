"""Ranks that a real MPI starts and connects."""

import re
from pathlib import Path

import process_support
import pytest
from host_checks import write_datasets
from mpi_support import mpirun

PROGRAMS = Path(__file__).with_name("mpi_programs.py")


def assert_passes(hosts, *arguments, **options):
    status, output = mpirun(hosts, PROGRAMS, *arguments, **options)
    assert (status, output.count("passed\n")) == (0, len(hosts) or 2), output


def test_2_3_and_4_hosts_equal_one_process_also_beside_an_all_reduce(tmp_path):
    write_datasets(tmp_path)
    assert_passes((0, 1, 2, 3), "equal_one_process", tmp_path)


def test_a_program_may_start_and_end_mpi_and_number_its_ranks_and_hears_of_faults(tmp_path):
    write_datasets(tmp_path)
    assert_passes((0, 0, 1), "beside_the_programs_mpi", tmp_path / "2.hop", tmp_path / "3.hop")


def test_one_host_loads_no_mpi():
    assert_passes((), "on_one_host")


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        (["read_alone"], ["1 s, but rank 1 did not", "open the dataset without comm"]),
        (["lose_a_rank", "exited"], ["rank 1 goes", "rank 1 has exited"]),
        (["lose_a_rank", "killed"], ["rank 1 goes", "(?i)signal:? 9|killed|rank 1 has exited"]),
    ],
)
def test_a_fault_ends_the_job_long_before_the_timeout(arguments, texts):
    environment = {"HOPSTORE_TIMEOUT": "600"}  # The launcher is given less.
    status, output = mpirun((0, 1), PROGRAMS, *arguments, env=environment)
    assert status != 0 and all(re.search(text, output) for text in texts), output
    assert "got rows" not in output and "passed" not in output, output


def test_each_launchers_variables_say_whether_mpi_is_needed(tmp_path):
    code = """
        import os
        import hopstore as hs

        srun = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2"}
        pmi, pmix = {"PMI_RANK": "3", "PMI_SIZE": "4"}, {"PMIX_RANK": "3", **srun}
        for variables in [
            srun,
            pmix,
            {**pmi, **srun},
            {**pmi, "MPI_LOCALNRANKS": "1"},
            {**pmi, **srun, "MPI_LOCALNRANKS": "4"},
            {**pmix, "SLURM_STEP_NUM_NODES": "1"},
            {**pmix, "HOPSTORE_ENGINE": "udp"},
        ]:
            os.environ.update(variables)
            try:
                print(hs.init(timeout=0.01))
            except Exception as error:
                print(error)
            for name in variables:
                del os.environ[name]
    """
    environment = {"HOPSTORE_MPI_LIBRARY": str(tmp_path / "absent.so")}
    lines = process_support.run(tmp_path, code, env=environment).splitlines()
    assert lines[0] == "Communicator(rank=0, size=1)"
    assert all("absent.so). HOPSTORE_MPI_LIBRARY names one" in line for line in lines[1:4]), lines
    assert all("ranks 0, 1, 2 did not" in line for line in lines[4:6]), lines
    assert "mpi, nccl or none, got 'udp'" in lines[6]


def test_doctor_names_the_engines_or_says_why_not(tmp_path):
    code = "from hopstore.cli import main; main(['doctor'])"
    environment = {"HOPSTORE_MPI_LIBRARY": "libm.so.6", "HOPSTORE_NCCL_LIBRARY": "none"}
    text = process_support.run(tmp_path, code, env=environment)
    assert "has PMPI_Init_thread, got libm.so.6" in text and "HOPSTORE_NCCL_LIBRARY=none" in text
