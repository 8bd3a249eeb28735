"""Installing conda-forge's CPython for another platform, and for the path that it will have there."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from jss.environments.request import Request
from muster.environments.recipe import Recipe, without_secrets
from muster.errors import MusterError
from muster.files.landing import remove_tree

_CHANNEL = "conda-forge"
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_UNUSED = ("conda-meta", "man", "share/man", "share/doc", "share/info", "*-conda-linux-gnu", "lib/python3*/idlelib")
_ALIAS = re.compile(r"""^channel_alias: *["']?([^\s"']+)""", re.MULTILINE)
_ADVICE = "Put such a Python on the site's PATH with its `setup`, or allow one that it has with requires-python"


def install(request: Request, recipe: Recipe, folder: Path) -> Path:
    if request.architecture not in _SUBDIRS or not request.glibc:
        raise MusterError(f"the site has none, and {_CHANNEL} has none for it. {_ADVICE}")
    os.environ.update(recipe.variables)  # For proxies and certificates.
    try:
        asyncio.run(_install(request, tree := folder / "tree"))
    except Exception as error:  # rattler's errors have no class in common.
        complaint = without_secrets(" ".join(str(error).split()), recipe.variables)
        raise MusterError(f"the site has none, and {_CHANNEL} failed: {complaint[:600]}. {_ADVICE}") from None
    for path in [path for pattern in _UNUSED for path in tree.glob(pattern) if not path.is_symlink()]:
        remove_tree(str(path))
    return tree


async def _install(request: Request, tree: Path) -> None:
    import rattler
    from rattler.package import BuildString

    system = {"__glibc": request.glibc, "__linux": "3.10", "__unix": "0"}
    records = await rattler.solve(
        [_channel()],
        [
            f"python {request.python}",
            f"python_abi * *_cp3{request.python.split('.')[1]}",
        ],  # Neither PyPy nor a free-threaded build.
        platforms=[rattler.Subdir(name) for name in (_SUBDIRS[request.architecture], "noarch")],
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), BuildString("0"))
            for name, version in system.items()
        ],
    )
    await rattler.install(
        records, tree, execute_link_scripts=False, show_progress=False, alternative_target_prefix=request.prefix
    )


def _channel() -> str:
    """At the user's mirror, if conda has been told of one."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS", "")
    with suppress(OSError, UnicodeError):
        if not alias and (found := _ALIAS.search((Path.home() / ".condarc").read_text("utf-8"))):
            alias = found[1]
    return f"{alias.rstrip('/')}/{_CHANNEL}" if alias else _CHANNEL
