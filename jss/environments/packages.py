"""Installing a recipe's packages for another platform, as a tree that becomes a virtual environment anywhere."""

import csv
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfile

from jss.environments.request import Request
from jss.pilot.python.building import COMPILED
from muster.environments.recipe import LOCK, PROJECT, REQUIREMENTS, WHEELS, Recipe, run_uv
from muster.errors import MusterError

_GLIBCS = (17, 28, *range(31, 41))
"""The minor versions for which uv has a name."""
_ARCHITECTURES = ("x86_64", "aarch64")
_CHOSEN = "chosen.txt"
_NOT_PORTABLE = re.compile(r"^Tag: .*-linux_", re.MULTILINE)


def install(request: Request, recipe: Recipe, folder: Path) -> Path:
    (folder / WHEELS).mkdir()
    for name, stored in request.files.items():
        copyfile(stored, folder / name)
    options = [*recipe.write(folder), "--python-version", request.python, *_platform(request)]
    if LOCK in recipe.files:
        options += ["--requirements", LOCK]
    else:
        # Where a platform lacks the newest wheel, an older one is better than hours of compiling for the wrong one.
        options += [f"--only-binary={name}" for name in recipe.binary]
        inputs = [name for name in (PROJECT, REQUIREMENTS) if name in recipe.files]
        preferred = (f"{name}=={version}\n" for name, version in recipe.versions.items() if "." in version)
        (folder / _CHOSEN).write_text("".join(preferred), encoding="utf-8")
        run_uv(["pip", "compile", *inputs, *options, "--output-file", _CHOSEN], folder, recipe.variables)
        options += [*(f"--requirements={name}" for name in inputs), "--constraints", _CHOSEN]
    run_uv(["venv", "--relocatable", "--no-project", str(tree := folder / "tree")], folder, recipe.variables)
    own = [path for path in (*tree.iterdir(), *(tree / "bin").iterdir()) if path.is_symlink() or path.is_file()]
    run_uv(["pip", "install", "--link-mode", "hardlink", *options], folder, recipe.variables, str(tree))
    (library,) = (tree / "lib").glob("python3*")
    library = library.rename(library.with_name(f"python{request.python.rpartition('.')[0]}"))
    for path in (*own, *library.glob("site-packages/*.dist-info/direct_url.json")):  # A URL may hold a token.
        path.unlink(missing_ok=True)
    if compiled := [os.path.relpath(path, tree) for path in _compiled_here(library / "site-packages")]:
        (tree / COMPILED).write_text("\n".join(compiled), encoding="utf-8")
    return tree


def _platform(request: Request) -> list[str]:
    if request.architecture not in _ARCHITECTURES:
        if (request.architecture, request.glibc) == (platform.machine(), platform.libc_ver()[1]):
            return []
        raise MusterError("uv knows no such platform; run the agent at that site, or choose another")
    if not request.glibc:
        return ["--python-platform", f"{request.architecture}-unknown-linux-musl"]
    if not (usable := [minor for minor in _GLIBCS if minor <= int(request.glibc.split(".")[1])]):
        raise MusterError(f"wheels need glibc 2.{_GLIBCS[0]} or later; choose another site")
    return ["--python-platform", f"{request.architecture}-manylinux_2_{usable[-1]}"]


def _compiled_here(packages: Path) -> Iterator[Path]:
    """The libraries of wheels that promise nothing about other machines."""
    for wheel in packages.glob("*.dist-info/WHEEL"):
        if _NOT_PORTABLE.search(wheel.read_text("utf-8")):
            names = (row[0] for row in csv.reader(wheel.with_name("RECORD").read_text("utf-8").splitlines()) if row)
            yield from (packages / name for name in names if re.search(r"\.so(\.|$)", name))
