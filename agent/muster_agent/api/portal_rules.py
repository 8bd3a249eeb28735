"""What a web portal's key may not ask unless it is trusted: anything that acts on the agent's machine, outside a job.

A sweep's values are filled in later, so no rule here depends on text that a value could change. Nor can a host's
address be judged here: what is allowed is marked `public_only`, and the JSS checks each connection that it makes.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from jdl import JobDescription, images, pelican, urls
from jdl.groups import Sweep, with_jobs
from jdl.notify_targets import Channel, channel
from muster.messages import data, jss
from muster.messages.agent import Admit, Control, GroupSpec, Single, SubmitJobs
from muster.messages.work import Work
from muster.rpc.wire import Request
from muster.security.public_addresses import is_plainly_private


def local_actions(request: Request[Any]) -> Iterator[str]:
    """The parts of a request that would act on this machine, in words. `modify` can change none of them."""
    match request:
        case SubmitJobs():
            for body in request.jobs:
                yield from _of_work(body.work) if isinstance(body, Single) else _of_group(body)
        case Admit():
            for job in request.descriptions:
                yield from _of_job(job)
        case Control() if request.fresh:
            yield "giving a job other files"
        case jss.Fetch() if not images.reference(request.url):
            yield from _of_urls([request.url])
        case data.AddReplicas():  # Whatever its scheme, the JSS fetches a replica that a pilot cannot.
            yield from _of_urls(replica.url for replica in request.replicas)


def restricted(request: Request[Any]) -> Request[Any]:
    """The request with each of its URLs held to public addresses."""

    match request:
        case SubmitJobs():
            return with_work(request, lambda work: replace(work, public_only=True))
        case jss.Fetch():
            return replace(request, public_only=True)
        case data.AddReplicas():
            return replace(request, replicas=[replace(each, public_only=True) for each in request.replicas])
    return request


def with_work(request: SubmitJobs, change: Callable[[Work], Work]) -> SubmitJobs:
    jobs = [Single(change(body.work)) if isinstance(body, Single) else with_jobs(body, change) for body in request.jobs]
    return replace(request, jobs=jobs)


def _of_group(spec: GroupSpec) -> Iterator[str]:
    if isinstance(spec, Sweep):
        for run in spec.runs:
            yield from _of_work(run.template)
        return
    for node in spec.nodes:
        if node.pre or node.post:
            yield f"the script of the node {node.key}"
        if node.deferred:
            yield f"the description of the node {node.key}, which is read when its turn comes,"
        if node.job:
            yield from _of_work(node.job)
        if node.group:
            yield from _of_group(node.group)


def _of_work(work: Work) -> Iterator[str]:
    if work.origin or work.deliver_to:
        yield "a job that runs in a folder of yours, or delivers to one,"
    if work.python:  # Building a package runs its code.
        yield "a Python environment, which is packed on your machine,"
    yield from _of_job(work.description)


def _of_job(job: JobDescription) -> Iterator[str]:
    yield from _of_urls((*filter(urls.is_url, job.input_sandbox), *job.output_destinations.values()))
    if job.proxy or job.token_file:
        yield "the path of a credential"
    if any(channel(target) is not Channel.MAIL for target in job.notify):
        yield "a Notify command or webhook"


def _of_urls(given: Iterable[str]) -> Iterator[str]:
    """Only a URL of the web needs neither this machine's disk nor its user's keys."""
    for url in given:
        if not url.lower().startswith(("http://", "https://", "ftp://", *(f"{each}://" for each in pelican.SCHEMES))):
            yield f"the URL {urls.redacted(url)[:200]}"
        elif not urls.source_fault(url) and is_plainly_private(urlsplit(url).hostname or ""):
            yield f"the URL {urls.redacted(url)[:200]}, with its loopback, private or link-local address,"
