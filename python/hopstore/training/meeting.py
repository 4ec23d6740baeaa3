"""Gives the ranks a store in which torch can start its group, whatever launched them."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import ipaddress
import os
import socket
import struct
from typing import Any

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from hopstore import _core, _launch
from hopstore.comm import Communicator

_OP = "train"
_INTERFACE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915
_CONNECT_SECONDS = 20.0


def patience(comm: Communicator) -> datetime.timedelta:
    return datetime.timedelta(seconds=min(comm.timeout, 1e6))


def open_store(comm: Communicator) -> Store:
    """Collective, inside `together`. A port is public only where other hosts have to reach it."""
    if comm.engine == "gloo":  # The ranks have met in the launcher's store before.
        name = comm.core.all_gather(Communicator.unique_id().hex().encode(), _OP)[0].decode()
        return PrefixStore(f"hopstore/train/{name}", _launch._store_of_launcher(comm.timeout))
    # HOPSTORE_HOST_ID comes last in the name, and hosts that only it divides share a loopback.
    network = "/".join(_core.host_name().split("/")[:2])
    if len(set(comm.core.all_gather(os.fsencode(network), _OP))) > 1:
        return _store_on_rank_0(comm, _public_address())
    os.environ.setdefault(_INTERFACE, "lo")
    return _store_on_rank_0(comm, _LOOPBACK)


def _store_on_rank_0(comm: Communicator, own_address: str) -> Store:
    port, timeout = 0, patience(comm)
    if comm.rank == 0:
        family = socket.AF_INET6 if ":" in own_address else socket.AF_INET
        listener = socket.create_server((own_address, 0), family=family)
        port = listener.getsockname()[1]
        store = TCPStore(
            own_address, port, is_master=True, timeout=timeout, master_listen_fd=listener.detach()
        )
    address, text = comm.core.all_gather(f"{own_address} {port}".encode(), _OP)[0].decode().split()
    if comm.rank > 0:
        _require_reachable(address, int(text), min(comm.timeout / 2, _CONNECT_SECONDS))
        store = TCPStore(address, int(text), timeout=timeout)
    return store


def _require_reachable(address: str, port: int, seconds: float) -> None:
    """torch would try again in silence, for all of its timeout."""
    try:
        socket.create_connection((address, port), seconds).close()
    except OSError as error:
        raise _core.CommError(
            f"[{_OP}] Expected to reach rank 0 at {address}, port {port}, got: {error}. Set "
            f"{_INTERFACE} to the network interface that joins the hosts."
        ) from None


def _public_address() -> str:
    """Return the address at which gloo will listen, after naming its interface if it needs that."""
    found = {name: address for _, name in socket.if_nameindex() if (address := _address_of(name))}
    if not os.environ.get(_INTERFACE):
        named = _address_of_host_name()
        if named is not None and not ipaddress.ip_address(named).is_loopback:
            return named
        outward = [name for name in found if not ipaddress.ip_address(found[name]).is_loopback]
        if len(outward) != 1:
            raise ValueError(
                f"[{_OP}] Expected {_INTERFACE} to name the network interface that joins the "
                f"hosts, since this one's name has no address on any of {outward}, got none."
            )
        os.environ[_INTERFACE] = outward[0]
    chosen = os.environ[_INTERFACE].split(",")[0]
    if chosen not in found:
        raise ValueError(
            f"[{_OP}] Expected {_INTERFACE} to be an interface with an IPv4 address, one of "
            f"{list(found)}, got {chosen!r}."
        )
    return found[chosen]


def _address_of(interface: str) -> str | None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
        request = struct.pack("40s", os.fsencode(interface))
        return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24])
    return None


def _address_of_host_name() -> str | None:
    """Return the first that is this host's own, which is gloo's default."""
    entries: list[Any] = []
    with contextlib.suppress(OSError):
        entries = socket.getaddrinfo(socket.gethostname(), 0, type=socket.SOCK_STREAM)
    for family, *_, address in entries:
        with contextlib.suppress(OSError), socket.socket(family) as probe:
            probe.bind(address)
            return str(address[0])
    return None
