"""Finding a container runtime that works. The JSS does so on a site's login host, and a pilot on its own node."""

from __future__ import annotations

from typing import NamedTuple

# Having the command says little: user namespaces may be off, or the account barred. So a container is really started,
# from an image that is made of the host's own /bin and /usr.
SURVEY = """\
try_runtime() {
    local root each binds=
    root=$(mktemp -d) || return
    mkdir "$root"/{dev,etc,proc,sys,tmp} && echo muster-inside > "$root/sign"
    for each in /bin /lib /lib64 /usr; do
        if [ -L $each ]; then cp -P $each "$root"; elif [ -d $each ]; then mkdir "$root$each"; binds+=,$each; fi
    done
    timeout -k 1 10 "$1" --silent exec --no-home --pwd / --bind "${binds#,}" "$root" \\
        /bin/sh -c 'read -r sign < /sign && echo $sign' || [ $? != 124 ] || echo it does not answer in 10 s
    rm -f "$root"/* 2>/dev/null; rmdir "$root"/* "$root"
}
runtimes() {
    local program said
    for program in apptainer singularity; do
        program=$(type -P $program) || continue
        said=$(try_runtime "$program" 2>&1 </dev/null)
        if [[ $said = *muster-inside* ]]; then
            echo "runtime=$program"; echo "runtime_version=$("$program" --version </dev/null | head -1)"; return
        fi
        said=$(sed 's/\\x1b\\[[0-9;]*m//g; /^\\s*$/d' <<<"$said" | tail -1 | cut -c-300)
        echo "broken_runtime=$program"; echo "runtime_problem=$program starts no container: ${said:-it says nothing}"
    done
}
runtimes"""


class Runtime(NamedTuple):
    program: str
    """Empty if there is none, not even a broken one."""
    version: str
    """Such as "apptainer 1.4.5". Empty unless it works."""
    problem: str

    @staticmethod
    def read(found: dict[str, list[str]]) -> Runtime:
        """From the `name=value` lines of `SURVEY`."""

        def first(name: str) -> str:
            return next(iter(found.get(name, ())), "")

        if program := first("runtime"):
            return Runtime(program, first("runtime_version").replace(" version ", " ") or program, "")
        return Runtime(first("broken_runtime"), "", " ".join(first("runtime_problem").split()))
