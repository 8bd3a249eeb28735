"""Keeping a stranger's URL away from this machine and the networks that it is on."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

_NEVER = [
    *map(ip_network, ("0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/128", "fe80::/10", "ff00::/8")),
    # Where clouds keep a machine's credentials, outside the link-local ranges.
    *map(ip_network, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254")),
    # These carry an IPv4 address within them, which could be any of the above.
    *map(ip_network, ("64:ff9b::/32", "2002::/16", "2001::/32")),
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


class NotPublic(OSError):
    """A host has no public address."""


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_barred(address: Address) -> bool:
    """Whether no setting can open the address to strangers: link-local, multicast and cloud metadata addresses."""
    return any(unmapped(address) in network for network in _NEVER)


def is_public(address: Address) -> bool:
    # `is_global` alone lets through IPv6's site-local and IPv4-compatible ranges, and differs between Pythons.
    address = unmapped(address)
    ordinary = address in _GLOBAL_UNICAST if address.version == 6 else address not in _PROTOCOL_ASSIGNMENTS
    return ordinary and address.is_global and not is_barred(address)


def is_plainly_private(host: str) -> bool:
    """Whether the host is known not to be public, without asking a name server."""
    try:
        return not is_public(ip_address(host))
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def resolve(host: str) -> list[str]:
    """The host's public addresses. Connect to one of these, and not to the name, whose next answer may differ."""
    found = (str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    if addresses := [each for each in found if is_public(ip_address(each))]:
        return addresses
    raise NotPublic(f"{host} is a loopback, private or link-local address")
