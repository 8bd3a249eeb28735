"""What a direct job may ask for. It must not be able to make the broker's own account act for it."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from jdl.description import ATTRS, DEFAULTS, JobDescription
from jdl.glite.attributes import BY_NAME, Support


def objections(job: JobDescription) -> Iterator[tuple[str, str]]:
    """Each field that a direct job may not have, with the message for it."""
    for field, attr in ATTRS.items():
        if not attr.direct and getattr(job, field) != getattr(DEFAULTS, field):
            yield field, _refusal(attr.refused_as or attr.name or field.replace("_", " "), attr.reason)
    for attribute in (BY_NAME[key.lower()] for key in job.attributes if key.lower() in BY_NAME):
        if attribute.support is Support.GROUP:
            yield "", _refusal(attribute.name, "the broker takes single jobs; use `muster submit`")
        elif attribute.name == "InitialDirectory":
            yield "", _refusal(attribute.name, "it would be a folder of the broker's")
    for field, names in (("output_sandbox", job.output_sandbox), ("output_names", job.output_names.values())):
        for name in names:
            if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
                yield field, f'the output "{name}" must lie in the job\'s folder; give a relative name without ".."'


def _refusal(what: str, why: str) -> str:
    return f"a directly submitted job cannot have {what}: {why}"
