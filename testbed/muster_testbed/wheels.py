"""A Python package that needs no network. The function stands alone, so its source can be a build backend's."""

from collections.abc import Sequence
from pathlib import Path


def wheel(
    folder: "str | Path",
    name: str,
    version: str = "1.0",
    code: str = "",
    tag: str = "py3-none-any",
    requires: "Sequence[str]" = (),
    files: "dict[str, str] | None" = None,
) -> "Path":
    """Its module has `VERSION`, `TAG` and `main`, which is also a console script of its name."""
    import pathlib
    import zipfile

    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    members = {
        f"{name}.py": f"VERSION, TAG = {version!r}, {tag!r}\ndef main(): print({name!r}, VERSION)\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **(files or {}),
    }
    members[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*members, f"{info}/RECORD"))
    path = pathlib.Path(folder, f"{name}-{version}-{tag}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(zipfile.ZipInfo(member), content)
    return path
