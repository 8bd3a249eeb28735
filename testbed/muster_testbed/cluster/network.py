"""The links between the isolated hosts. Their bridge has a namespace of its own, so the machine's is untouched."""

from collections.abc import Iterable
from pathlib import Path

from muster_testbed.cluster.host import ADDRESSES, HUB_ADDRESS, Host
from muster_testbed.cluster.tools import call

LINKS = """
table ip links {
    set cut { type ipv4_addr; }
    chain input { type filter hook input priority -10; ip saddr @cut drop; }
}
"""
# Only root can bind port 22, so whatever leaves from it is sshd's answer.
FIREWALL = """
table ip firewall {
    chain input { type filter hook input priority 0; policy drop; iif lo accept; tcp dport 22 accept; }
    chain output { type filter hook output priority 0; policy drop; oif lo accept; tcp sport 22 accept; }
}
"""


def build(hub: Path, hosts: Iterable[Host]) -> None:
    hub.touch()
    call("unshare", f"--net={hub}", "true")
    _ip(hub, "link add hub type bridge", *_raise("hub", HUB_ADDRESS))
    for host in hosts:
        _ip(
            hub,
            f"link add name {host.name} type veth peer name eth0 netns {host.net}",
            f"link set dev {host.name} master hub up",
        )
        _ip(host.net, "link set lo up", *_raise("eth0", ADDRESSES[host.name]))
        _nft(host, LINKS + (FIREWALL if host.name == "fortress" else ""))


def cut(a: Host, b: Host) -> None:
    for here, there in ((a, b), (b, a)):
        _nft(here, f"add element ip links cut {{ {ADDRESSES[there.name]} }}")


def cut_from(host: Host) -> list[str]:
    words = _nft(host, "list set ip links cut").replace(",", " ").split()
    return [name for name, address in ADDRESSES.items() if address in words]


def restore(host: Host) -> None:
    _nft(host, "flush set ip links cut")


def _raise(device: str, address: str) -> list[str]:
    """Without an IPv6 address, which would be a way round the rules."""
    return [f"link set {device} addrgenmode none", f"address add {address}/24 dev {device}", f"link set {device} up"]


def _ip(namespace: Path, *commands: str) -> None:
    call("nsenter", f"--net={namespace}", "ip", "-batch", "-", stdin="\n".join(commands) + "\n")


def _nft(host: Host, rules: str) -> str:
    return call("nsenter", f"--net={host.net}", "nft", "--file", "-", stdin=rules + "\n")
