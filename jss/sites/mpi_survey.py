"""Finding the MPIs that a site has."""

import re
import shlex

from muster.mpi import build_from

# MVAPICH's mpiexec gives the version of the MPICH that it derives from, so `mpichversion` is asked first.
# A command that fails may lack only the libraries that the site's `setup` brings: `mpi_needs_setup` says so.
_LIST_MPIS = """\
mpi_report() { local text; text=$("$@") && printf %s "$text" | head -5 | cut -c-100 | tr '\\n|' ';;'; }
mpi_line() {
    local text folder=$1; shift
    text=$(mpi_report "$@") && echo "mpi=$text|$folder" || { echo mpi_needs_setup=yes; false; }
}
hydra() {
    [ -x "$1/hydra_pmi_proxy" ] || return
    [ -x "$1/mpichversion" ] && mpi_line "$2" "$1/mpichversion" || mpi_line "$2" "$1/mpiexec.hydra" --version
}
openmpi() { [ -x "$1/ompi_info" -a -x "$1/mpiexec" ] && mpi_line "$2" "$1/ompi_info" --version; }
mpis() {
    if [[ $(readlink -f "$1/mpiexec") = *hydra ]]; then hydra "$@"; openmpi "$@"; else openmpi "$@"; hydra "$@"; fi
}
mpis_on_path() { found=$(command -v mpiexec) && mpis "${found%/*}" "$1"; }
first_of_each_on_path() {
    local found line seen=
    type -ap mpiexec | while read -r found; do mpis "${found%/*}" "$1"; done | while read -r line; do
        [[ $seen = *"${line%% *}"* ]] || echo "$line"
        seen+=${line%% *}
    done
}
"""
CHANGES_PATH = re.compile(r"\b(module|ml|source|spack|activate)\b|\bPATH=|(^|[;&])\s*\. ", re.MULTILINE)


def script(folders: list[str], own_mpi: str) -> str:
    """Prints an `mpi=` line for each. `folders` are shell words, and `own_mpi` comes first if there are none."""
    if folders:
        listing = [f"mpis {folder} {folder}" for folder in folders]
    elif own_mpi:
        folder = shlex.quote(own_mpi)  # It leads the `PATH` too, and must not hide the system's other MPI.
        listing = [f"mpis {folder} {folder}", f"first_of_each_on_path {folder}"]
    else:
        listing = ["mpis_on_path"]
    return "\n".join([_LIST_MPIS, *listing])


def is_complete(folders: list[str], own_mpi: str, setup: str) -> str:
    """A bash condition on `$found`, what `script` printed without the site's `setup`: that would add nothing."""
    if folders or (own_mpi and not CHANGES_PATH.search(setup)):
        return "$found = *mpi=* && $found != *mpi_needs_setup=*"
    return "0 = 1"


def builds(lines: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for report, _, folder in (line.partition("|") for line in lines):
        if build := build_from(report):
            found.setdefault(build, folder)
    return found
