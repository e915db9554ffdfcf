"""Which addresses count as the public internet, for every engine's rules and for our own checks."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import psutil

NOT_PUBLIC_V4 = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",  # carrier-grade NAT, and Tailscale
    "127.0.0.0/8",
    "168.63.129.16/32",  # where Azure serves a machine's own settings
    "169.254.0.0/16",  # where other clouds do
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",  # VPNs and engines' virtual machines take their own addresses from it
    "224.0.0.0/3",
)
PUBLIC_V6 = "2000::/3"
TUNNELS_V6 = ("2001::/32", "2002::/16")
"""Teredo and 6to4, whose addresses stand for IPv4 ones, which may be private."""
NOT_PUBLIC = (*NOT_PUBLIC_V4, "::/3", *TUNNELS_V6, "4000::/2", "8000::/1")


def host_addresses() -> list[str]:
    """Return this host's non-loopback addresses. A bridge has one only once its container has started."""
    addresses = {
        address.address.partition("%")[0]
        for of_interface in psutil.net_if_addrs().values()
        for address in of_interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    }
    return sorted(one for one in addresses if not ip_address(one).is_loopback)


def closed_ranges() -> tuple[str, ...]:
    """Return all that is not the internet as seen from this host, which may have public addresses itself.

    In IPv6 the host's whole /64 is closed, since that is its local network, and its address in it changes.
    """
    own = (one for one in map(ip_address, host_addresses()) if not _is_in(one, NOT_PUBLIC))
    ranges = {str(ip_network((one, 32 if one.version == 4 else 64), strict=False)) for one in own}
    return (*NOT_PUBLIC, *sorted(ranges))


def addresses_of(host: str) -> list[str]:
    """Return the addresses that a name has on this machine, or none."""
    with suppress(OSError, UnicodeError):
        return sorted({str(found[4][0]).partition("%")[0] for found in socket.getaddrinfo(host, None)})
    return []


def is_known_private(host: str) -> bool:
    """Tell whether a host is, or resolves to, an address outside the internet."""
    closed = closed_ranges()
    return any(_is_in(ip_address(address), closed) for address in addresses_of(host))


def _is_in(address: IPv4Address | IPv6Address, ranges: tuple[str, ...]) -> bool:
    return any(address in ip_network(one) for one in ranges)
