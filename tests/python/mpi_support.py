"""Runs a program under a real MPI, on the test hosts. HOPSTORE_TEST_MPIEXEC names the launcher."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from host_support import network

# In place of ssh. The launchers tell hosts apart by their names, too.
_AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
case $host in
{cases}
*) echo "$host is no test host" >&2; exit 1;;
esac
exec $enter unshare --uts sh -c "echo $name > /proc/sys/kernel/hostname; $*"
"""

_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "OMPI_MCA_rtc": "^hwloc",  # The daemons would write one file.
}


@functools.cache
def _launcher():
    path = shutil.which(os.environ.get("HOPSTORE_TEST_MPIEXEC", "mpiexec"))
    return path, path and "HYDRA" in subprocess.check_output([path, "--version"], text=True)


def _on_namespaces(net, hosts, folder):
    path, is_hydra = _launcher()
    cases = (
        f"{net.address(i)}) enter='{' '.join(host.prefix)}' name=host{i};;"
        for i, host in enumerate(net.hosts)
    )
    agent = Path(folder, "agent")
    agent.write_text(_AGENT.format(cases="\n".join(cases)))
    agent.chmod(0o700)
    slots = ",".join(f"{net.address(host)}:{hosts.count(host)}" for host in sorted(set(hosts)))
    if is_hydra:
        options = ["-launcher", "ssh", "-launcher-exec", agent, "-localhost", "10.77.0.254"]
    else:
        options = ["--mca", "plm_rsh_agent", agent, "--bind-to", "none"]
    return [*net.switch.prefix, path, *options, "-host", slots, "-n", len(hosts)]


def mpirun(hosts, *arguments, env=None, loopback=False):
    """Run Python with `arguments`, with rank `r` on host `hosts[r]`. The hosts must ascend.

    Returns the launcher's status and all output. With no `hosts` there are two ranks, and no hosts.
    """
    path, is_hydra = _launcher()
    if path is None:
        pytest.skip("needs MPI's mpiexec, as in Debian's openmpi-bin")
    program = [sys.executable, *arguments]
    environment = {**os.environ, **_OPEN_MPI, "HOPSTORE_TIMEOUT": "60", **(env or {})}
    with tempfile.TemporaryDirectory() as folder:
        if net := hosts and not loopback and network():
            command = [*_on_namespaces(net, hosts, folder), *program]
        else:
            command = [path] if is_hydra else [path, "--oversubscribe", "--bind-to", "none"]
            environment |= {f"OMPI_MCA_{part}_tcp_if_include": "lo" for part in ("btl", "oob")}
            for host in hosts:
                command += ["-n", 1, "env", f"HOPSTORE_HOST_ID={host}", *program, ":"]
            command = command[:-1] if hosts else [*command, "-n", 2, *program]
        with subprocess.Popen(
            list(map(str, command)),
            env=environment | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                output = process.communicate(timeout=200)[0]
            finally:
                process.terminate()  # Unlike a kill, it ends the ranks too.
    return process.returncode, output
