"""The bash that runs at a site. It needs nothing there but bash, coreutils and a Python."""

import base64
import re
import shlex
import sys
from functools import cache

from jss.pilot.container import runtime
from jss.pilot.framing import to_json
from jss.pilot.job.share import THREAD_VARIABLES
from jss.pilot.messages import Ticket
from jss.pilot.spool import LEFT, TICKET
from jss.provisioning.zipapp import pilot_zipapp, proxy_archive
from jss.sites import mpi_survey
from jss.wrapper.modules import LOG_IN, with_modules
from muster.config.settings import SiteConfig
from muster.runtime.inheritance import python_path

_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 8, -1)), "python", "/usr/bin/python3")
SETUP_PATIENCE = 15
_SETUP_MEGABYTES = 10

UNDO_SETUP = "MUSTER_PILOT_UNDO_SETUP"
"""Set where the batch commands were given the `setup`'s variables: bash that takes those back."""

CGROUP_LIMITS = """\
cgroup_limits() {
    local root mount rest controllers group folder
    while read -r _ _ _ root mount rest; do
        [[ $rest = *"- cgroup"* ]] && while IFS=: read -r _ controllers group; do
            [[ $rest = *"- cgroup2 "* && -z $controllers || ,${rest##* }, = *,$controllers,* ]] || continue
            folder=$mount${group#"${root%/}"}
            while [[ $folder = "$mount"* ]]; do limits_of "$folder"; folder=${folder%/*}; done
        done < "$1/cgroup"
    done < "$1/mountinfo"
}
limits_of() {
    local file most period
    for file in memory.max memory.high memory.limit_in_bytes; do
        read -r most < "$1/$file" && [[ $most =~ ^[0-9]{1,18}$ ]] && ((most >>= 20, most < memory)) && memory=$most
    done
    read -r most period < "$1/cpu.max" ||
        { read -r most < "$1/cpu.cfs_quota_us" && read -r period < "$1/cpu.cfs_period_us"; } || return
    [[ $most = [0-9]* ]] && ((most = (most + period - 1) / period, most < cpus)) && cpus=$most
}"""
"""Given a process's folder in /proc, lowers `cpus` and `memory` to the limits of its cgroups and their ancestors."""

_DESCRIBE_HOST = f"""\
echo "system=$(uname -s)"; echo "architecture=$(uname -m)"
(
cpus=$(OMP_NUM_THREADS= OMP_THREAD_LIMIT= nproc) memory=$(( $(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) >> 20 ))
{CGROUP_LIMITS}
cgroup_limits /proc/$$ 2>/dev/null
echo "cpus=$cpus"; echo "memory=$memory"
)
"""


def path(text: str) -> str:
    """A setting that names a place at the site, as one shell word in which `~` and variables are expanded."""
    return '"' + re.sub(r"^~(?=/|$)", "$HOME", re.sub(r'(["`\\]|\$\()', r"\\\1", text)) + '"'


def write(target: str, text: str, mode: str = ">") -> str:
    """Put text in a file, through no command line."""
    mark = "MUSTER_END"
    while mark in text:
        mark += "_"
    return f"cat {mode} {target} <<'{mark}' || exit\n{text}\n{mark}"


@cache
def _packed(compiled: bool) -> str:
    return base64.encodebytes(pilot_zipapp(compiled)).decode()


def unpack(target: str, compiled: bool = False) -> str:
    # Renamed into place, as a process may be running the last copy.
    return f"base64 -d > {target}.$$ <<'MUSTER_END' && mv {target}.$$ {target} || exit\n{_packed(compiled)}MUSTER_END"


def unpack_proxy(folder: str) -> str:
    """Have a pilot's proxies run the JSS's own code, whatever is installed by the time that one starts."""
    packages = python_path()
    return f"""\
mkdir -p {folder} && base64 -d > {folder}/proxy.zip <<'MUSTER_END' || exit
{base64.encodebytes(proxy_archive()).decode()}MUSTER_END
{shlex.quote(sys.executable)} -I -S -m zipfile -e {folder}/proxy.zip {folder}/proxy || exit
export PYTHONPATH={folder}/proxy{shlex.quote(f":{packages}") if packages else ""}"""


def setup(site: SiteConfig, output: str = ">&2") -> str:
    """The site's own lines. They get no input, and their output goes to standard error."""
    if not site.setup:
        return ":"
    # Through `eval`, a mistake in them is reported as theirs, and does not spoil the script around them.
    lines = f'eval "${{{UNDO_SETUP}-}}"; eval {shlex.quote(with_modules(site.setup))}'
    return f"site_setup() {{ {lines}; }}\nsite_setup </dev/null {output}"


def _pilots_setup(site: SiteConfig) -> str:
    """The `setup`, with its output passed to the log by a process that ends it if there is too much.

    That process is no child of the script's, for a `wait` in the setup would wait for it. It holds a file,
    `copying`, by which a script that fails knows when its last output has reached the log.
    """
    if not site.setup:
        return ""
    head = f"head -c {_SETUP_MEGABYTES << 20}"
    notice = shlex.quote(f"the site's setup printed over {_SETUP_MEGABYTES} MB, and the rest was cut off")
    return f"""\
muster_copy() {{
    stdbuf -o0 {head} || {head}
    ! read -r -N 1 || {{ echo; echo {notice}; kill -URG $$; }}
    rm -f "$muster_folder/copying"
}}
muster_flush() {{
    exec &>/dev/null {{muster_pipe}}>&-
    for _ in {{1..200}}; do [ -e "$muster_folder/copying" ] || break; sleep 0.01; done
}}
: > copying
exec {{muster_pipe}}> >(muster_copy <&0 >&2 2>/dev/null &)
trap 'exit 1' URG
trap 'muster_flush; : > "$muster_folder/{LEFT}"' EXIT
{setup(site, ">&$muster_pipe 2>&1")} || {{ echo "the site's setup ended with code $?" >&$muster_pipe; exit 1; }}
exec {{muster_pipe}}>&-"""


def find_python(site: SiteConfig) -> str:
    if site.python:
        return f"python={path(site.python)}"
    return f"""\
for python in {" ".join(_PYTHONS)} ""; do
    "$python" -I -S -c 'import ssl, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null && break
done
[ -n "$python" ] || {{ echo "$(uname -n) has no Python 3.9 or later; set the site's python or setup" >&2; exit 1; }}"""


def python(*arguments: str) -> str:
    return f'"$python" -I -S -X utf8 {" ".join(arguments)}'


def create_folder(tickets: list[Ticket], workdir: str, compiled: bool = False) -> str:
    """Make a pilot's folder, `$folder`. Of several tickets, each node takes the one with its number."""
    cases = "\n".join(
        f"{number}) folder={workdir}/pilot-{ticket.pilot} ticket={shlex.quote(to_json(ticket))} ;;"
        for number, ticket in enumerate(tickets)
    )
    return f"""\
set -u
case ${{MUSTER_PILOT_NODE:-0}} in
{cases}
esac
set +u
mkdir -p "$folder" && chmod 700 "$folder" && cd "$folder" || exit
folder=$PWD
(umask 077; printf %s "$ticket" > {TICKET}) || exit
unset ticket
{unpack("pilot.pyz", compiled)}"""


def pilot(site: SiteConfig, tickets: list[Ticket], workdir: str) -> str:
    """All that a node runs. It is one block, so bash has read it whole before any of it can read the rest."""
    return f"""\
{{
export MUSTER_PILOT_BEGAN=$(date +%s) MUSTER_PILOT_LIMITS="$(</proc/$$/limits)"
unset {" ".join(THREAD_VARIABLES)}
{create_folder(tickets, workdir, compiled=site.python == sys.executable)}
readonly muster_folder=$folder
trap ': > "$muster_folder/{LEFT}"' EXIT
{_pilots_setup(site)}
{find_python(site)}
exec {python('"$muster_folder/pilot.pyz"', "run", '"$muster_folder"')}
}} </dev/null"""


def survey(site: SiteConfig, own_mpi: str = "") -> str:
    """Prints `name=value` lines about the host. `own_mpi` is a folder that comes first if no other is set."""
    listing = mpi_survey.script(list(map(path, site.mpi_folders)), own_mpi)
    version = python("-c", """'import sys; print("python=%d.%d at" % sys.version_info[:2], sys.executable)'""")
    look = "\n".join([listing, runtime.SURVEY, f"({find_python(site)}\n{version})"])
    steps = [_DESCRIBE_HOST, f"found=$( {{ {look}\n}} 2>/dev/null)"]
    if site.setup:
        # A `setup` may be slow or hang. So it gets little time, and none if all is known without it.
        known = f"{mpi_survey.is_complete(list(site.mpi_folders), own_mpi, site.setup)} && $found = *python=*"
        known += " && $found = *runtime_version=*" if mpi_survey.CHANGES_PATH.search(site.setup) else ""
        after_setup = f"{setup(site)} || exit\n{look}\necho setup=ran"
        steps += [
            "with_setup() {",
            briefly(after_setup),
            "}",
            f"if ! [[ {known} ]]; then",
            'again=$(with_setup); [[ $again = *setup=ran ]] && found=$again || echo "partial=yes"',
            "fi",
        ]
    return "\n".join([*steps, 'printf "%s\\n" "$found"'])


def resolve(site: SiteConfig, workdir: str) -> str:
    """Prints `workdir=` and its path. Its variables may be set only in a login shell, or by the `setup`."""
    show = f'set -u; printf "workdir=%s\\n" {workdir}'
    advice = shlex.quote(f"`workdir` is {site.workdir}, but neither a login nor the `setup` sets all of its variables")
    harder = briefly(f"{LOG_IN} >/dev/null\n{setup(site)}\n{show}")
    return f"""\
resolve() {{
{harder}
}}
({show}) 2>/dev/null || resolve | grep ^workdir= || {{ echo {advice} >&2; exit 1; }}"""


def briefly(script: str, seconds: int = SETUP_PATIENCE) -> str:
    """Run a script that holds the `setup`: not for long, leaving no process, and through no command line."""
    block = f"{{ trap 'kill -KILL 0' EXIT\n{script}\n}} </dev/null"
    return write(f">(exec 2>/dev/null; setsid -w timeout -s KILL {seconds} bash -s)", block)
