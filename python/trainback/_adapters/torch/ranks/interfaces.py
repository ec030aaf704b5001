"""Chooses where trainback's own gloo group listens.

Left to itself, gloo takes what the host's name resolves to, which is often loopback. A job over
NCCL never notices that, so its other machines could not reach a group that listened there.
"""

import fcntl
import ipaddress
import os
import socket
from pathlib import Path
from typing import Any

import torch.distributed as dist

_LOOPBACK = "127.0.0.1"
_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_UNLIKELY = ("lo", "docker")  # NCCL passes these over too.


def devices_for(store: Any, rank: int, size: int) -> list[Any] | None:
    """Every rank has to call it. None leaves the choice to gloo, if the user has made one."""
    host = _host_of(store)
    own = _route_to(host) if host else None
    far = _address_elsewhere(store, rank, size, own)
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return None
    if far is None:
        return [dist.ProcessGroupGloo.create_device(hostname=_LOOPBACK)]
    # The store's own machine may know it by a loopback address.
    address = _chosen_for_nccl() or own or (far and _route_to(far)) or _first_address(_UNLIKELY)
    return [dist.ProcessGroupGloo.create_device(hostname=address)] if address else None


def _address_elsewhere(store: Any, rank: int, size: int, own: str | None) -> str | None:
    """None if all ranks share one network stack. Else some rank's address, or "" for none."""
    if rank == 0:
        store.set("network/first", _network_stack())
    elif store.get("network/first").decode() != _network_stack():
        store.set("network/several", "")
    if own:
        store.set("network/address", own)
    if store.add("network/count", 1) == size:
        store.set("network/all", "")
    store.wait(["network/all"])
    if not store.check(["network/several"]):
        return None
    return store.get("network/address").decode() if store.check(["network/address"]) else ""


def _network_stack() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{boot} {os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return socket.gethostname()


def _host_of(store: Any) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else None


def _route_to(host: str) -> str | None:
    """The address by which this machine reaches it, unless that is loopback. Nothing is sent."""
    try:
        places = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    except OSError:
        return None
    for family, kind, _, _, place in sorted(places, key=lambda it: it[0] != socket.AF_INET):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(place)
                address: str = probe.getsockname()[0]
        except OSError:
            continue
        if not ipaddress.ip_address(address.partition("%")[0]).is_loopback:
            return address
    return None


def _chosen_for_nccl() -> str | None:
    """NCCL_SOCKET_IFNAME lists prefixes, or whole names after `=`. `^` leaves them out."""
    if not (text := os.environ.get("NCCL_SOCKET_IFNAME")):
        return None
    leaves_out, is_exact = text.startswith("^"), text.removeprefix("^").startswith("=")
    listed = tuple(text.lstrip("^=").split(","))
    names = [name for _, name in socket.if_nameindex()]
    matches = [it for it in names if (it in listed if is_exact else it.startswith(listed))]
    chosen = [it for it in names if it not in (*matches, "lo")] if leaves_out else matches
    return next(filter(None, map(_address_of, chosen)), None)


def _first_address(left_out: tuple[str, ...]) -> str | None:
    names = (name for _, name in socket.if_nameindex() if not name.startswith(left_out))
    return next(filter(None, map(_address_of, names)), None)


def _address_of(interface: str) -> str | None:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            answer = fcntl.ioctl(probe, _GET_ADDRESS, os.fsencode(interface).ljust(256, b"\0"))
    except OSError:
        return None
    return socket.inet_ntoa(answer[20:24])
