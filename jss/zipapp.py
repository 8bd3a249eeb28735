"""Packing `jss.pilot` into the one file that a site needs, as it was when the JSS started."""

import io
import marshal
import posixpath
import zipfile
from functools import cache
from importlib.util import MAGIC_NUMBER

from muster.pinned_code import Loader, files

_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""The head of a `.pyc` that is not compared with its source. A Python of another version takes the source."""
_SHARED = ("landing.py", "manifest.py")
"""The modules of `muster` that the pilot uses too."""


@cache
def pilot_zipapp(compiled: bool = False) -> bytes:
    """With our own Python's bytecode it is three times as large, and starts in half the time."""
    names = [name for name in files("jss") if posixpath.dirname(name) == "jss/pilot"]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("__main__.py", "from muster_pilot.entry import main\n\nmain()\n")
        archive.writestr("muster/__init__.py", "")
        for name in (*names, *(f"muster/{each}" for each in _SHARED)):
            source, target = files(name.partition("/")[0])[name], name.replace("jss/pilot/", "muster_pilot/")
            archive.writestr(target, source.content)
            if compiled:
                module = name.removesuffix(".py").replace("/", ".")
                code = Loader(module, source.path).get_code(module)
                archive.writestr(f"{target}c", _UNCHECKED + marshal.dumps(code))
    return packed.getvalue()


@cache
def proxy_archive() -> bytes:
    """The packages that a proxy for another scheduler's job imports."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in (files("muster") | files("jdl")).items():
            archive.writestr(name, source.content)
    return packed.getvalue()
