"""Which addresses a stranger's URL may reach. Nothing here opens a socket."""

from ipaddress import ip_address

from muster.security.public_addresses import is_plainly_private, is_public

CLOSED = """
    127.0.0.1 127.8.9.1 0.0.0.0 0.1.2.3 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 192.0.0.8
    169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1
"""
OPEN = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8"


def test_only_addresses_of_the_internet_are_public():
    assert [each for each in (*CLOSED.split(), *OPEN.split()) if is_public(ip_address(each))] == OPEN.split()


def test_some_hosts_need_no_look_up():
    assert all(map(is_plainly_private, ["localhost", "LOCALHOST.", "a.localhost", *CLOSED.split()]))
    assert not any(map(is_plainly_private, ["example.org", "localhost.example.org", *OPEN.split()]))
