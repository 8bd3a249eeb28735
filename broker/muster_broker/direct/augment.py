"""The JDL that the broker gives its JSS: a member's job, with the broker's choice added."""

from collections.abc import Mapping

from msgspec.structs import replace

import jdl
from jdl.errors import Source
from jdl.glite.job_writer import job_record
from jdl.templates import OWN_ID, filled
from muster.config.logins import paired_name
from muster.config.settings import SiteConfig
from muster.errors import InvalidJob
from muster.messages.broker import LONGEST_AD, Demand
from muster.messages.direct import DEFAULT_DISK
from muster.policy.direct import objections
from muster_broker.direct.model import Job

_ADDED = {"job_id": None, "resources": (), "queue_name": "", "local_disk": ""}


def validate(description: jdl.JobDescription) -> None:
    """Raises if a member may not submit this, or JDL cannot express it. A client can build any description."""
    _check(description)
    _written(_numbered(description, 1))
    demand(description)


def demand(description: jdl.JobDescription) -> Demand:
    try:
        values = {name: jdl.parse_expression(text) for name, text in description.attributes.items()}
    except jdl.JDLError as error:
        raise InvalidJob(f"an attribute is not an expression: {error.message}") from None
    if len(ad := str(jdl.ClassAd.from_values(values))) > LONGEST_AD:
        raise InvalidJob(f"the attributes of a directly submitted job may have {LONGEST_AD:,} characters in all")
    return Demand.of(description, ad)


def augmented(job: Job, sites: Mapping[str, SiteConfig]) -> str:
    """The job's JDL for the chosen sites. Several sites give a queue or a disk only if all have the same."""

    def common(values: set[str]) -> str:
        return values.pop() if len(values) == 1 else ""

    description = _numbered(job.description, job.number)
    known_as = {"MUSTER_SITE": next(iter(sites))} if len(sites) == 1 else {}
    return _written(
        replace(
            description,
            environment=known_as | description.environment,
            job_id=job.uri,
            resources=tuple(paired_name(job.owner.name, name) for name in sites),
            queue_name=common({",".join(site.queues) for site in sites.values()}),
            local_disk=common({site.workdir or DEFAULT_DISK for site in sites.values()}),
        )
    )


def _numbered(description: jdl.JobDescription, number: int) -> jdl.JobDescription:
    return replace(filled(description, {OWN_ID: str(number)}), numbered=False) if description.numbered else description


def _written(description: jdl.JobDescription) -> str:
    """The description as JDL. The text is read back as the JSS will read it, since that is what would run."""
    try:
        text = str(job_record(jdl.Reading(description, (), Source("", "the job"), {}))).replace("\u00a0", "\\240")
        _check(replace(jdl.read_job(text).description, **_ADDED))  # Unlike `jdl.read`, this opens no file.
        back = jdl.read(text).body
    except jdl.JDLError as error:
        raise InvalidJob(error.message) from None
    if not isinstance(back, jdl.Reading) or any(
        getattr(back.description, f) != getattr(description, f) for f in _ADDED
    ):
        raise InvalidJob("written as JDL, it would be another job")
    _check(replace(back.description, **_ADDED))
    return text


def _check(description: jdl.JobDescription) -> None:
    for _, objection in objections(description):
        raise InvalidJob(objection)
