"""Tells whether a rank's MASTER_ADDR leads to this machine. One machine has many names, and nodes may use any."""

from __future__ import annotations

import functools
import ipaddress
import socket

from rla.store import liveness


def leads_here(address: str, host: str, own_address: str) -> bool:
    """For a rank on `host` that was given `address`. Asked by rank 0, which was given `own_address`."""
    if _is_loopback(address):
        return host == liveness.host_name()
    if address in (own_address, liveness.host_name()):
        return True
    found = _resolved(address)
    # Debian resolves a machine's own name to 127.0.1.1.
    if any(map(_is_loopback, found)) or found & _interfaces():
        return True
    return not _is_loopback(own_address) and bool(found & _resolved(own_address))


def _is_loopback(address: str) -> bool:
    try:
        number = ipaddress.ip_address(address.strip("[]"))
    except ValueError:
        return address.lower().partition(".")[0] in ("localhost", "ip6-localhost")
    return number.is_loopback or number.is_unspecified


@functools.cache
def _resolved(address: str) -> frozenset[str]:
    """Kept, since a request of another job is read again and again."""
    try:
        entries = socket.getaddrinfo(address.strip("[]"), None) if address else []
    except (OSError, UnicodeError):
        return frozenset()
    return frozenset(_without_zone(str(entry[4][0])) for entry in entries)


def _interfaces() -> set[str]:
    import psutil

    try:
        return {_without_zone(entry.address) for entries in psutil.net_if_addrs().values() for entry in entries}
    except OSError:
        return set()


def _without_zone(address: str) -> str:
    return address.partition("%")[0]
