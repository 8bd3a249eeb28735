"""Finding the MPIs that a site has."""

import re
import shlex

_LIST_MPIS = """\
mpich() { [ -x "$1/hydra_pmi_proxy" ] && echo "mpi=mpich $("$1/mpiexec.hydra" --version | grep -m1 Version)|$2"; }
openmpi() { [ -x "$1/orted" -o -x "$1/prted" ] && echo "mpi=openmpi $("$1/ompi_info" --version | head -1)|$2"; }
mpis() { [[ $(readlink -f "$1/mpiexec") = *hydra ]] && mpich "$@"; openmpi "$@"; mpich "$@"; }
mpis_on_path() { found=$(command -v mpiexec) && mpis "${found%/*}" "$1"; }
first_of_each_on_path() {
    local found line seen=
    type -ap mpiexec | while read -r found; do mpis "${found%/*}" "$1"; done | while read -r line; do
        [[ $seen = *"${line%% *}"* ]] || echo "$line"
        seen+=${line%% *}
    done
}
"""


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


def builds(lines: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for line in lines:
        text, _, folder = line.partition("|")
        version = re.search(r"[0-9]+\.[0-9]+", text)
        found.setdefault(f"{text.split()[0]} {version[0] if version else '?'}", folder)
    return found
