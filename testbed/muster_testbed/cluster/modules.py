"""A real Lmod, whose `module` and `ml` only a host's login shells know."""

from collections.abc import Mapping

from muster_testbed.cluster.host import Host


def install(host: Host, modules: Mapping[str, Mapping[str, str]]) -> None:
    """Each module, by its name and version, sets some variables. It adds to those that are search paths."""
    folder = host.folder / "modules"
    for module, variables in modules.items():
        file = folder / f"{module}.lua"
        file.parent.mkdir(parents=True, exist_ok=True)
        verbs = {name: "prepend_path" if name.endswith("PATH") else "setenv" for name in variables}
        file.write_text("".join(f'{verbs[name]}("{name}", "{value}")\n' for name, value in variables.items()))
    host.add_to_profile(f"export MODULEPATH={folder}; . /usr/share/lmod/lmod/init/sh")
