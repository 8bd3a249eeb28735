"""What a site's modules and files tell an MPI, and which of it a world cannot use."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress

NOT_FOR_MPIEXEC = re.compile(
    r"(SLURMD?|PBS|LSB|LSF|SGE|LOADL|COBALT|FLUX)_|(JOB_ID|PE_HOSTFILE|NSLOTS|(I_MPI_)?HYDRA_IFACE)$"
)
"""By these it would reach for srun, qrsh, blaunch or tm, or listen where the other pilots do not call."""
OF_LAUNCHER = re.compile(
    r"(I_MPI_)?HYDRA_(BOOTSTRAP|LAUNCHER|RMK|HOST|CONFIG_FILE|ENV|PPN|BRANCH|BINDING|MAPPING|MEMBIND)"
    r"|I_MPI_(PMI(_LIBRARY)?|PERHOST)$"
    r"|(OMPI|PRTE)_MCA_(plm|ras|ess|rmaps|(orte|prte)_default_(hostfile|dash_host)|(oob_tcp|prte)_if_(in|ex)clude)"
)
"""How the site starts and places ranks, which is the pilots' work here."""

# Both are read by bash too.
_FABRIC = (
    "^(UCX|UCC|HCOLL|FI|PSM[23]?|I_MPI|MV2|MVP|MPICH|MPIR_CVAR|MPIR_PARAM)_"
    "|^OMPI_MCA_(pml|bml|btl|mtl|osc|coll|oob|opal_common_(ucx|ofi)|mca_(base_)?(param|env))"
)
_HARMLESS = (
    "_(PORT_?(LOW_|HIGH_)?RANGE|port_(min|range)_v4|ipv4_ports|ROOT|HOME|DIR|PATH|LIBRARY(_INTERNAL)?|CC|CXX|FC|F77|F90)$"
    "|_(DEBUG|LOG_|verbose|warn|single_copy|THREAD_LEVEL|PMI_VERSION|ENABLE_GPU|USE_CUDA|GPU_SUPPORT)"
    "|^I_MPI_(INFO|PIN|HYDRA_(TOPOLIB|UUID|TREE)|BIND|INTERNAL|RETURN|OFFLOAD)"
)
_IMPOSE = """\
fabric={fabric} harmless={harmless}
for name in $(compgen -e); do [[ $name =~ $fabric && ! $name =~ $harmless ]] && unset "$name"; done
export {variables}
exec "$@"
"""
_PARAMETER = re.compile(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE | re.ASCII)


def is_of_fabric(name: str) -> bool:
    """Whether the variable may choose a transport or a protocol, on which all ranks must agree.

    Paths, a firewall's port ranges, logging, and what a launcher tells its ranks do not.
    """
    return bool(re.search(_FABRIC, name)) and not re.search(_HARMLESS, name)


def imposing(variables: Mapping[str, str]) -> str:
    """Bash text that runs `"$@"` with these variables in the place of any that are of a fabric."""
    words = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return _IMPOSE.format(fabric=shlex.quote(_FABRIC), harmless=shlex.quote(_HARMLESS), variables=words)


def without(selection: str, components: set[str]) -> str:
    """Open MPI's list of components to use, or after `^` not to use, changed so that it uses none of these."""
    listed = list(filter(None, selection.lstrip("^").split(",")))
    if listed and not selection.startswith("^"):
        return ",".join(each for each in listed if each not in components)
    return "^" + ",".join(sorted({*listed, *components}))


def mca_parameters(folder: str, environment: Mapping[str, str]) -> dict[str, str]:
    """What the parameter files of the Open MPI with its commands in `folder` set, as the equivalent variables."""
    prefix = environment.get("OPAL_PREFIX") or os.path.dirname(os.path.realpath(folder))
    etc = environment.get("OPAL_SYSCONFDIR") or ("/etc/openmpi" if prefix == "/usr" else f"{prefix}/etc")
    usual = f"{environment.get('HOME', '')}/.openmpi/mca-params.conf,{etc}/openmpi-mca-params.conf"
    listed = environment.get("OMPI_MCA_mca_base_param_files") or environment.get("OMPI_MCA_mca_param_files") or usual
    found = {}
    for path in reversed(re.split("[,:]", listed)):  # The first has the last word.
        with suppress(OSError), open(path, errors="replace") as file:
            found.update({f"OMPI_MCA_{name}": value for name, value in _PARAMETER.findall(file.read())})
    return found
