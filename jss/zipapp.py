"""Packing `jss.pilot` into the one file that a site needs."""

import io
import marshal
import zipfile
from functools import cache
from importlib import resources
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER

_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""The head of a `.pyc` that is not compared with its source. A Python of another version takes the source."""
_SHARED = ("landing.py", "manifest.py")
"""The modules of `muster` that the pilot uses too."""


@cache
def pilot_zipapp(compiled: bool = False) -> bytes:
    """With our own Python's bytecode it is three times as large, and starts in half the time."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("__main__.py", "from muster_pilot.entry import main\n\nmain()\n")
        archive.writestr("muster/__init__.py", "")
        sources = [("muster_pilot", each) for each in resources.files("jss.pilot").iterdir()]
        sources += [("muster", resources.files("muster") / name) for name in _SHARED]
        for package, source in sources:
            if source.name.endswith(".py"):
                archive.writestr(f"{package}/{source.name}", source.read_bytes())
                if compiled:
                    code = SourceFileLoader(source.name, str(source)).get_code(source.name)
                    archive.writestr(f"{package}/{source.name}c", _UNCHECKED + marshal.dumps(code))
    return packed.getvalue()
