"""Packing `jss.pilot` into the one file that a site needs, as it was when the JSS started."""

import io
import marshal
import zipfile
from functools import cache
from importlib.util import MAGIC_NUMBER

from muster.runtime.pinned_code import Loader, files

_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""The head of a `.pyc` that is not compared with its source. A Python of another version takes the source."""
_SHARED = ("muster/files/__init__.py", "muster/files/landing.py", "muster/files/manifest.py", "muster/mpi.py")
"""The modules of `muster` that the pilot uses too."""


@cache
def pilot_zipapp(compiled: bool = False) -> bytes:
    """With our own Python's bytecode the zipapp is three times as large, and starts in half the time."""
    sources = {name: source for name, source in files("jss").items() if name.startswith("jss/pilot/")}
    sources |= {name: files("muster")[name] for name in _SHARED}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("__main__.py", "from jss.pilot.entry import main\n\nmain()\n")
        for package in ("jss", "muster"):  # The real ones import what a site does not have.
            archive.writestr(f"{package}/__init__.py", "")
        for name, source in sources.items():
            archive.writestr(name, source.content)
            if compiled:
                module = name.removesuffix(".py").replace("/", ".")
                code = Loader(module, source.path).get_code(module)
                archive.writestr(f"{name}c", _UNCHECKED + marshal.dumps(code))
    return packed.getvalue()


@cache
def proxy_archive() -> bytes:
    """The packages that a proxy for another scheduler's job imports."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in (files("muster") | files("jdl")).items():
            archive.writestr(name, source.content)
    return packed.getvalue()
