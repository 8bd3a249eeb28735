"""The image that a submit description asks for, by a command or by a pool's own attribute."""

import posixpath
import re
from typing import Any, Final

from jdl import urls
from jdl.condor.commands import Commands
from jdl.condor.words import unquoted
from jdl.glite import converters

UNIVERSES: Final = ("container", "docker")
_SCHEME = re.compile(r"(?:docker|oras)://")


def container(commands: Commands, universe: str) -> dict[str, Any]:
    """The fields of a `JobDescription` that say in what the job runs; none if it asks for no container."""
    docker = commands.get("docker_image", _docker_image)
    other = commands.get("container_image", lambda text: converters.image(unquoted(text)))
    if docker and other:
        raise commands.error("docker_image", "names a second image; keep one of the two")
    if not (docker or other):
        if universe in UNIVERSES:
            raise commands.error("universe", f"= {universe} needs an image; add {universe}_image")
        return {}
    has_entry_point = bool(docker) and universe != "container"
    return {
        "container_image": docker or other,
        "transfers_container": commands.flag("transfer_container", True),
        "container_folder": commands.get("container_target_dir", _target_folder) or "",
        "uses_entry_point": has_entry_point and not commands.flag("docker_override_entrypoint", False),
    }


def with_image_apart(fields: dict[str, Any]) -> dict[str, Any]:
    """An image that is listed among the inputs, and named as it would arrive, goes once to each site like any other."""
    name = posixpath.normpath(fields["container_image"])
    inputs, renames = fields["input_sandbox"], fields["input_names"]
    entry = next((each for each in inputs if renames.get(each, urls.file_name(each)) == name), None)
    if entry is None:
        return fields
    return fields | {
        "container_image": converters.image(entry),
        "transfers_container": True,
        "input_sandbox": tuple(each for each in inputs if each != entry),
        "input_names": {each: arrival for each, arrival in renames.items() if each != entry},
    }


def _docker_image(text: str) -> str:
    name = unquoted(text)
    return name and converters.image(name if _SCHEME.match(name) else f"docker://{name}")


def _target_folder(text: str) -> str:
    return converters.container_folder(unquoted(text))
