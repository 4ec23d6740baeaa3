"""Test hosts: network namespaces on a switch of their own, or else names on the loopback.

Each namespace lasts as long as a process that waits for this one, so none is ever left behind, and
the machine's own network is never touched.
"""

import ctypes
import functools
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from rank_support import run_ranks

MOST_HOSTS = 4

_CLONE_NEWNET = 0x40000000
_ports = itertools.count(20000)


class Namespace:
    def __init__(self):
        command = ["unshare", "--net", "sh", "-c", "echo && read _"]
        self._holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        if not self._holder.stdout.readline():
            raise OSError("unshare --net is not allowed")
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def ip(self, *commands):
        text = "\n".join(commands) + "\n"
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=text, text=True, check=True)


class Network:
    """Host `i` has the address 10.77.0.`i + 1` on its interface `eth0`."""

    def __init__(self):
        self.switch = Namespace()
        self.switch.ip(
            "link set lo up",
            "link add name switch type bridge",
            "address add 10.77.0.254/24 dev switch",
            "link set switch up",
        )
        self.hosts = [Namespace() for _ in range(MOST_HOSTS)]
        for i, host in enumerate(self.hosts):
            self.switch.ip(
                f"link add name port{i} type veth peer name eth0 netns {host.pid}",
                f"link set port{i} master switch up",
            )
            host.ip(
                "link set lo up", f"address add {self.address(i)}/24 dev eth0", "link set eth0 up"
            )

    @staticmethod
    def address(host):
        return f"10.77.0.{host + 1}"

    def plug(self, host, is_in):
        """Unplugged, the host notices nothing: its packets just never arrive."""
        self.switch.ip(f"link set port{host} {'master switch' if is_in else 'nomaster'}")


@functools.cache
def network():
    """None where namespaces cannot be made, or with HOPSTORE_TEST_LOOPBACK set."""
    if os.environ.get("HOPSTORE_TEST_LOOPBACK") or not all(
        map(shutil.which, ("unshare", "nsenter", "ip"))
    ):
        return None
    try:
        return Network()
    except (OSError, subprocess.CalledProcessError):
        return None


def require_network():
    return network() or pytest.skip("needs network namespaces, which this user cannot make")


def _enter(pids, rank):
    with Path(f"/proc/{pids[rank]}/ns/net").open() as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "setns")


def _place(hosts, pids, rank):
    host = hosts[rank]
    os.environ["LOCAL_WORLD_SIZE"] = str(hosts.count(host))
    os.environ["LOCAL_RANK"] = str(hosts[:rank].count(host))
    if pids is None:
        os.environ["HOPSTORE_HOST_ID"] = f"host {host}"
    else:
        _enter(pids, rank)


def run_hosts(hosts, work, *args, group=False, loopback=False, env=None, **options):
    """`run_ranks`, with rank `r` on host `hosts[r]`, as torchrun would start it there."""
    net, env = None if loopback else network(), dict(env or {})
    pids = net and [net.hosts[host].pid for host in hosts]
    if net:
        master = {"MASTER_ADDR": net.address(hosts[0]), "MASTER_PORT": str(next(_ports))}
        env |= {"GLOO_SOCKET_IFNAME": "eth0", **master}
    prepare = functools.partial(_place, list(hosts), pids)
    # A group's file store needs no port of the machine's own.
    return run_ranks(
        len(hosts), work, *args, group=group or not net, env=env, prepare=prepare, **options
    )
