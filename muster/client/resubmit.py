"""Running jobs again: with the files that they had, or with today's."""

import os
from collections.abc import Callable, Collection
from functools import cache

from muster.client.client import Client
from muster.errors import InvalidJob, MusterError
from muster.messages import agent as m
from muster.submission import upload
from muster.submission.members import every_input
from muster.submission.refresh import Rereading

_MOST_NAMED = 3
_MOST_CHECKED = 100


def with_fresh_files(client: Client, request: m.Control, warn: Callable[[str], None]) -> list[m.ActionResult]:
    """A group's files are read once, however many of its members are named."""
    statuses = dict(zip(request.ids, client.find(request.ids), strict=True))
    by_top: dict[str, list[str]] = {}
    for name, status in statuses.items():
        by_top.setdefault(status.id.partition(".")[0] if status else "", []).append(name)
    states = {name: status.state for name, status in statuses.items() if status}
    results: dict[str, m.ActionResult] = {}
    # A job waits only for earlier ones, and would be aborted again if it went before them.
    for top, names in sorted(by_top.items(), key=lambda each: int(each[0] or 0)):
        own = m.Control(request.action, names, os.urandom(16).hex(), request.force, afresh=request.afresh)
        try:
            own.fresh, settings = _read_and_send(client, top, warn) if top else ([], {})
            own.settings = settings | request.settings
            results |= dict(zip(names, client.ask(own), strict=True))
        except InvalidJob as error:
            results |= {name: m.ActionResult(name, False, states.get(name), str(error)) for name in names}
    return [results[name] for name in request.ids]


def _read_and_send(client: Client, top: str, warn: Callable[[str], None]) -> tuple[list[m.FreshFiles], dict[str, str]]:
    jobs, rereading = client.ask(m.StatedJobs(top)), Rereading(cache(client.resources))
    files = [file for work in jobs for file in every_input(work) if not file.fetched and file.source != ""]
    if files and not any(file.path for file in files):
        raise InvalidJob("it is not known where its files came from; submit it anew")
    fresh = list(map(rereading.fresh, jobs))
    upload.send_files(rereading.sources, lambda request, continued=False: client.ask(request, continued=continued))
    if rereading.gone:
        warn(f"job {top}: {_listed(rereading.gone)} cannot be found any more, and stays as it was submitted")
    _warn_of_values(rereading, top, warn)
    rereading.submitter.wait_for_file_clock()
    return fresh, rereading.settings


def warn_of_changes(client: Client, results: list[m.ActionResult], warn: Callable[[str], None]) -> None:
    tops = list(dict.fromkeys(each.id.partition(".")[0] for each in results if each.ok))
    for top in tops[:_MOST_CHECKED]:
        rereading = Rereading(cache(client.resources))
        try:
            for work in client.ask(m.StatedJobs(top)):
                rereading.note_changes(work)
        except MusterError:  # The jobs have been resubmitted, whatever has become of their files.
            continue
        _warn_of_values(rereading, top, warn)
        if rereading.changed:
            warn(
                f"{_listed(rereading.changed)} changed after job {top} was submitted, and it runs as it was then; "
                f"`muster resubmit {top} --refresh` sends today's files"
            )


def _warn_of_values(rereading: Rereading, top: str, warn: Callable[[str], None]) -> None:
    if name := rereading.changed_values:
        advice = "submit mended rows as a new sweep, with a --dir of its own"
        warn(f"{name} has changed, but the members of job {top} keep their values; {advice}")


def _listed(names: Collection[str]) -> str:
    files = [name for name in names if not name.endswith("/")] or list(names)
    return ", ".join(files[:_MOST_NAMED]) + (f" and {len(files) - _MOST_NAMED:,} more" if files[_MOST_NAMED:] else "")
