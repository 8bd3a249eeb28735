"""A real `muster portal serve` on loopback, with users who each have an agent of their own."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from muster_portal.access import agent_keys
from muster_portal.access.accounts import Account, Accounts
from muster_portal.access.passwords import hashed
from tests.support.harness import User


@dataclass
class RunningPortal:
    url: str
    users: dict
    host: User
    """The portal's own home, for `host.cli("portal", ...)`. Its log is `host.folder / "log"`."""
    process: subprocess.Popen


def new_user(path):
    path.mkdir(parents=True)
    return User(path)


@contextmanager
def running_portal(tmp_path, names, *, options=(), sites=None, trusted=(), admins=()):
    """`options` are for `serve`, `sites` for each user, and `trusted` names those whose agents trust the portal."""
    host = new_user(tmp_path / "portal")
    accounts = Accounts(host.home.folder("portal"))
    users = {name: new_user(tmp_path / name) for name in names}

    def enrol(name):
        user = users[name]
        if sites:
            user.configure(sites)
        user.name, user.password = name, f"{name}'s password"
        identity = accounts.identity(Account(name))
        key, address = (
            agent_keys.agent_key(user.home),
            agent_keys.authorize_portal(user.home, identity, name in trusted),
        )
        account = Account(name, name in admins, hashed(user.password), address, key)
        accounts.save(account)
        user.token = accounts.create_token(account, "tests")

    with ExitStack() as stack:
        for user in users.values():
            stack.callback(user.stop)
        log = stack.enter_context(open(host.folder / "log", "w"))
        process = stack.enter_context(host.start("portal", "serve", "--port", 0, *options, stderr=log))
        stack.callback(process.terminate)
        with ThreadPoolExecutor() as threads:
            list(threads.map(enrol, names))
        url = process.stdout.readline().strip()
        assert url, (host.folder / "log").read_text()
        yield RunningPortal(url, users, host, process)
