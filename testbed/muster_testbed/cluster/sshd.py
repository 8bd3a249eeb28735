"""The ssh server of each host, and the client's settings that reach them."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from muster_testbed.cluster.host import ACCOUNT, NARROW, Host, Process
from muster_testbed.cluster.tools import PATH, call, free_port

SERVER = """\
ListenAddress {address}:{port}
HostKey {folder}/host_key
PidFile {folder}/sshd.pid
AuthorizedKeysFile {folder}/authorized_keys
AllowUsers {account}
AuthenticationMethods publickey
UsePAM no
UseDNS no
# The folder may lie under /tmp, which anyone can write to.
StrictModes no
MaxStartups 100
MaxSessions {sessions}
PrintMotd no
PrintLastLog no
Subsystem sftp internal-sftp
SetEnv {environment}
"""
CLIENT = """\
Host *
    User {account}
    IdentityFile {root}/ssh_key
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias testbed
    UserKnownHostsFile {root}/known_hosts
    StrictHostKeyChecking yes
    # The default exchange costs a tenth of a second a connection.
    KexAlgorithms curve25519-sha256
    Ciphers aes128-gcm@openssh.com
    # An alias that is not the cluster's leads nowhere.
    ProxyCommand false
"""


def configure(root: Path, hub: Path, hosts: Iterable[Host], environments: Mapping[str, Mapping[str, str]]) -> None:
    for key in ("ssh_key", "host_key"):
        (root / key).unlink(missing_ok=True)
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "testbed", "-f", root / key)
    (root / "known_hosts").write_text(f"testbed {(root / 'host_key.pub').read_text()}")
    aliases = []
    for host in hosts:
        address, port = host.address, 22 if host.isolated else free_port()
        shutil.copy(root / "host_key", host.folder)
        shutil.copy(root / "ssh_key.pub", host.folder / "authorized_keys")
        variables = {"PATH": "/usr/bin:/bin", **environments.get(host.name, {})}
        environment = " ".join(f"{name}={value}" for name, value in variables.items())
        settings = {"address": address, "port": port, "sessions": 1 if host.name == NARROW else 10}
        (host.folder / "sshd_config").write_text(
            SERVER.format(**settings, folder=host.folder, account=ACCOUNT, environment=environment)
        )
        aliases.append(f"Host {host.name}\n    HostName {address}\n    Port {port}\n{_route(host, hub)}\n")
    (root / "ssh_config").write_text("".join(aliases) + CLIENT.format(account=ACCOUNT, root=root))


def _route(host: Host, hub: Path) -> str:
    """netcat hands ssh a socket of the hub's namespace and leaves, so no process sits in the connection."""
    if not host.isolated:
        return "    ProxyCommand none"
    nsenter, netcat = (shutil.which(name, path=PATH) for name in ("nsenter", "nc.openbsd"))
    return f"    ProxyCommand {nsenter} --net={hub} {netcat} -nF %h %p\n    ProxyUseFdpass yes"


def start(host: Host) -> None:
    Path("/run/sshd").mkdir(exist_ok=True)
    (host.folder / "sshd.pid").unlink(missing_ok=True)
    host.serve("sshd", shutil.which("sshd", path=PATH), "-D", "-e", "-f", host.folder / "sshd_config")
    host.await_server("sshd", lambda: listening(host))


def listening(host: Host) -> bool:
    """sshd writes its pid once it has bound its port."""
    file = host.folder / "sshd.pid"
    return file.exists() and int(file.read_text() or 0) in host.processes()


def stop(host: Host) -> None:
    """End the listener and every connection. What the sessions started lives on."""
    host.kill(is_server)


def is_server(process: Process) -> bool:
    return process.program.name in ("sshd", "sshd-session", "sshd-auth")
