"""The namespaces of JSDL, and its names for systems, processors and hosts as conditions on a site's ad."""

import re
from collections.abc import Iterable
from typing import Final

from jdl.classad.syntax import literal

NAMESPACES: Final = {
    "jsdl": "http://schemas.ggf.org/jsdl/2005/11/jsdl",
    "posix": "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix",
    "hpcpa": "http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa",
    "spmd": "http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd",
    "sweep": "http://schemas.ogf.org/jsdl/2009/03/sweep",
    "func": "http://schemas.ogf.org/jsdl/2009/03/sweep/functions",
    "muster": "urn:muster:jsdl:1",
}
XML_SPACE: Final = "{http://www.w3.org/XML/1998/namespace}space"
SPMD_VARIATIONS: Final = "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/"
SCHEME: Final = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
STREAMS: Final = {"Input": "stdin", "Output": "stdout", "Error": "stderr"}
MEGABYTE: Final = 2**20

# Under JSDL's name, what `uname` and HTCondor say. JSDL's x86 is the family, and its x86_32 any that has that mode.
_INTEL = ("X86_64", "AMD64", "I686", "I586", "I386", "INTEL")
SYSTEMS: Final = {
    "LINUX": ("LINUX",),
    "MACOS": ("MACOS", "DARWIN", "OSX"),
    "Solaris": ("SOLARIS", "SUNOS"),
    "FreeBSD": ("FREEBSD",),
    "AIX": ("AIX",),
}
ARCHITECTURES: Final = {
    "x86_64": ("X86_64", "AMD64"),
    "x86": ("X86", *_INTEL),
    "x86_32": ("X86_32", *_INTEL),
    "arm": ("ARM", "AARCH64", "ARM64", "ARMV7L"),
    "powerpc": ("POWERPC", "PPC", "PPC64", "PPC64LE"),
    "sparc": ("SPARC", "SPARC64", "SUN4U", "SUN4V"),
    "mips": ("MIPS", "MIPS64"),
    "ia64": ("IA64",),
}


def one_of(attribute: str, values: Iterable[str]) -> str:
    return " || ".join(f"other.{attribute} == {literal(value)}" for value in values)


def on_hosts(hosts: Iterable[str]) -> str:
    """A site goes by its name, and a published CE by its host too. `*` stands for any text."""
    tests = []
    for host in hosts:
        pattern = literal("^" + ".*".join(map(re.escape, host.split("*"))) + "$")
        for attribute in ("Name", "GlueCEInfoHostName"):
            tests.append(f'RegExp({pattern}, other.{attribute}, "i")' if "*" in host else one_of(attribute, [host]))
        if host.lower() == "localhost":
            tests.append(one_of("Kind", ["local"]))
    return " || ".join(tests)


def all_of(conditions: Iterable[str]) -> str:
    first, *others = conditions
    return " && ".join(f"({each})" for each in (first, *others)) if others else first
