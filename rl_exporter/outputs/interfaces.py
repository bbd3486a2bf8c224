"""The address at which others can reach a listening socket."""

import contextlib
import ipaddress
import socket
from pathlib import Path

import psutil

_WILDCARDS = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}


def reachable_address(host: str, port: int) -> str:
    if host in _WILDCARDS:
        host = _own_address(_WILDCARDS[host])
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _own_address(family: int) -> str:
    """From the interfaces, since a host's name often resolves to loopback or not at all."""
    up = {name for name, status in psutil.net_if_stats().items() if status.isup}
    default = _default_route_interfaces()
    interfaces = sorted(psutil.net_if_addrs().items(), key=lambda item: item[0] not in default)
    for name, addresses in interfaces:
        for address in addresses:
            if name in up and address.family == family:
                parsed = ipaddress.ip_address(address.address)
                if not (parsed.is_loopback or parsed.is_link_local):
                    return address.address
    return "::1" if family == socket.AF_INET6 else "127.0.0.1"


def _default_route_interfaces() -> set[str]:
    with contextlib.suppress(OSError):
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines())
        return {route[0] for route in routes if route[1] == "00000000"}
    return set()
