"""A shared broker that takes direct jobs, with no cluster behind it."""

import shlex

from muster.config.peers import broker_peer
from muster.config.settings import load_config
from tests.support.harness import free_port


def broker_with_a_login(admin, member):
    """Its only site is a closed port, so its jobs wait. Returns how the member calls it once it is started."""
    join = shlex.split(admin.cli("broker", "init", "--listen", f"127.0.0.1:{free_port()}").stdout)[1:]
    admin.cli("broker", "member", "add", "ann", member.json(*join)["key"])
    closed = {"kind": "ssh", "login": "broker@127.0.0.1", "cpus": 2, "ssh_options": ["-o", f"Port={free_port()}"]}
    admin.configure({"a": closed}, broker={"logins": {"ann": {"a": "ann@127.0.0.1"}}})
    return broker_peer(member.home, load_config(member.home.config_file).broker)
