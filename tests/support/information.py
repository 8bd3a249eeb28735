"""Published information for tests: the samples, and a real slapd on loopback that needs no root."""

import base64
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from muster_broker.information.glue.reading import read
from muster_testbed.grid import until
from tests.support.harness import free_port, listens, require

SAMPLES = Path(__file__).parent / "glue"
LONG, SHORT = (f"ce.tarn.example:8443/cream-slurm-{queue}" for queue in ("long", "short"))
FELL = "ce.fell.example:443/main"
NEBRASKA = "corpus/glue/holzman_GIP/test/command_output/nebraska.ldif"

_ARC = "1.3.6.1.4.1.32473"  # RFC 5612 keeps this one for examples.
_TEXT = "EQUALITY caseIgnoreMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.15"


def sample(*names):
    return {key: each for name in names for key, each in read((SAMPLES / name).read_bytes(), name).resources.items()}


def texts(resources):
    return {name: resource.text for name, resource in resources.items()}


def _entries(text):
    """Each entry's lines by its DN, parents first, without the repeats and empty values that slapd refuses."""
    entries = {}
    for block in re.split(r"\n\n+", text.replace("\n ", "")):
        lines = [line for line in block.splitlines() if not re.match(r"#|version:|[\w-]+::? *$", line)]
        if lines:
            parts = [part.strip() for part in re.split(r"(?<!\\),", lines[0].removeprefix("dn: "))]
            for depth in reversed(range(len(parts))):
                name, _, value = parts[depth].partition("=")
                own = [f"{name}: {value}", "objectClass: top"] if depth else lines[1:]
                if (dn := ",".join(parts[depth:])) not in entries or not depth:
                    entries.setdefault(dn, {}).update({line.lower().strip(): line for line in own})
    return {dn: list(lines.values()) for dn, lines in entries.items()}


def _schema(entries):
    """Just enough of one: every attribute is text, and every class may have any."""
    lines = [line.partition(":") for each in entries.values() for line in each]
    names = {name.lower(): name for name, _, _ in lines if name.lower() not in ("objectclass", "ref")}
    classes = {value.strip().lower(): value.strip() for name, _, value in lines if name.lower() == "objectclass"}
    classes = [name for key, name in classes.items() if key not in ("top", "referral")]
    schema = [f"attributetype ( {_ARC}.1.{n} NAME '{name}' {_TEXT} )" for n, name in enumerate(names.values())]
    schema += [f"objectclass ( {_ARC}.2.{n} NAME '{name}' AUXILIARY )" for n, name in enumerate(classes)]
    return [*schema, f"objectclass ( {_ARC}.3 NAME 'anything' STRUCTURAL MAY ( {' $ '.join(names.values())} ) )"]


@contextmanager
def slapd(folder, text, size_limit="unlimited", identity=None):
    """Serves this LDIF, and gives its URL. With the file of a key and its certificate, it does so over TLS."""
    program = require(shutil.which("slapd", path="/usr/sbin:/usr/bin:/usr/local/sbin"), "slapd")
    entries, settings = _entries(text), folder / "slapd.conf"
    suffixes = [dn for dn in entries if "," not in dn]
    lines = [*_schema(entries), "moduleload back_mdb", f"pidfile {folder}/pid", f"sizelimit {size_limit}"]
    lines += [f"TLSCertificateFile {identity}", f"TLSCertificateKeyFile {identity}"] if identity else []
    for suffix in suffixes:
        (folder / suffix).mkdir()
        lines += ["database mdb", f"suffix {suffix}", f"directory {folder / suffix}", "dbnosync"]
    settings.write_text("\n".join(lines) + "\n")
    for suffix in suffixes:
        blocks = (
            [f"dn:: {base64.b64encode(dn.encode()).decode()}", *sorted([*each, _structure(each)], key=str.lower)]
            for dn, each in entries.items()
            if dn.endswith(suffix)
        )
        data = "\n\n".join(map("\n".join, blocks)) + "\n"
        command = [program, "-T", "add", "-q", "-f", settings, "-b", suffix]
        added = subprocess.run(command, input=data, text=True, capture_output=True)
        assert added.returncode == 0, added.stderr
    url = f"ldap{'s' if identity else ''}://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen([program, "-d", "0", "-f", settings, "-h", url]) as process:
        try:
            until(lambda: listens(port))
            yield url
        finally:
            process.terminate()


def _structure(lines):
    return "objectClass: " + ("extensibleObject" if "objectClass: referral" in lines else "anything")


@contextmanager
def silent_server():
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
