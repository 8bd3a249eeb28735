"""`python -m tests.formats.make N` fills a real home, and stores it as the folder N beside this file.

Add a folder whenever a format gains a version. One that a release wrote is never made again.
"""

import os
import re
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from jdl import JobDescription
from muster.messages.federation import Identity
from muster_broker.direct.queue import CANCELLED, DirectQueue
from muster_broker.direct.store import Store
from muster_portal.bes.store import ActivityStore, Subscription
from muster_testbed.grid import until
from tests.formats import homes
from tests.support.harness import ROOT, User

JOBS = {
    "done": """Executable = "/bin/sh"; InputSandbox = "in.txt"; OutputSandbox = {"small", "large"};
        Arguments = "-c 'echo hello; cp in.txt small; seq 1000 > large'";""",
    "failed": """Executable = "/bin/sh"; Arguments = "-c 'echo oops >&2; exit 3'";""",
    "sweep": 'JobType = "Parametric"; Executable = "/bin/echo"; Arguments = "_PARAM_"; Parameters = {"a", "b"};',
    "dag": """Type = "DAG"; Dependencies = {{A, B}}; Nodes = [A = [Description = [Executable = "/bin/false";];];
        B = [Description = [Executable = "/bin/true";];];];""",
    "waiting": 'Executable = "/bin/echo"; Arguments = "at last"; Requirements = other.Name == "new";',
    "held": 'Executable = "/bin/cat"; Arguments = "in.txt"; InputSandbox = "in.txt";',
}
KEPT = (
    *("muster.toml", "identity.key", "jss/inputs/*", "jss/outputs/*/*", "portal/users/**/*"),
    *("shared-broker/broker.*", "shared-broker/members/*"),
)


def fill(user):
    user.configure({"local": {"cpus": 2}})
    user.write("in.txt", "some input\n")
    for name, text in JOBS.items():
        user.cli("submit", user.write("job.jdl", f'JobName = "{name}"; {text}'), *["--hold"] * (name == "held"))
    user.client.wait([1, 2, 3, 4])
    user.client.output(1, user.folder)
    user.cli("reserve", "create", "--site", "local", "--cpus", 1, "--start", "+24h", "--duration", "1h")
    user.cli("replica", "add", "/bio/genome", "https://data.example.org/genome.fa")
    user.cli("broker", "init", "--name", "rb")
    user.cli("broker", "member", "add", "alice", "ab" * 32)
    user.cli(
        "portal",
        "user",
        "add",
        "alice",
        "--password-stdin",
        "--address",
        "tcp://127.0.0.1:1",
        "--key",
        "cd" * 32,
        input=homes.PASSWORD,
    )
    user.cli("portal", "token", "create", "alice")
    user.cli("status")
    user.cli("down")
    until(lambda: not user.processes())

    (folder := user.home.path / "shared-broker/direct").mkdir()
    with closing(Store(folder / "direct.db")) as store:
        queue, alice = DirectQueue("https://rb.example.org:9000/0", *store.load()), Identity("ab" * 32, "alice")
        jobs = [queue.submit(alice, request, "", JobDescription(executable="x"), 0, 1.7e9) for request in "ab"]
        queue.stop(jobs[0], CANCELLED, 1.7e9)
        store.commit(queue.take())
    with closing(ActivityStore(user.home.path / "portal/bes.db")) as activities:
        activities.add("account", "uri", "1", "request", b"<JobDefinition/>")
        activities.subscribe(Subscription("subscription", "account", "", b"<sink/>", None, 1e10))


def store(user, target):
    host = re.compile(rf"(?<![\w+]){re.escape(os.uname().nodename)}(?![\w+])")

    def rewrite(value):
        """Nothing of this machine is to be kept."""
        if isinstance(value, bytes) and value.isascii():
            return rewrite(value.decode()).encode()
        if isinstance(value, bytes):  # A batch of an outbox.
            text = rewrite(msgspec.json.encode(msgspec.msgpack.decode(value)).decode())
            return msgspec.msgpack.encode(msgspec.json.decode(text))
        if isinstance(value, str):
            value = host.sub("host.example.org", value.replace(str(user.folder.parent), "/home/alice"))
            value = value.replace(sys.prefix, "/opt/muster").replace(f'"{Path.home()}"', '"/home/alice"')
            assert str(ROOT) not in value, value
        return value

    home = user.home.path
    texts = {f"{name}.sql": homes.dump(home / name, rewrite) for name in homes.SCHEMAS}
    for path in (path for pattern in KEPT for path in home.glob(pattern) if path.is_file()):
        texts[path.relative_to(home)] = rewrite(path.read_text())
    shutil.rmtree(target, ignore_errors=True)
    for name, text in texts.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        user = User(Path(scratch))
        try:
            fill(user)
            store(user, homes.HERE / sys.argv[1])
        finally:
            user.stop()
