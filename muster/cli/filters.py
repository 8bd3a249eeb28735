"""Choosing jobs by what their statuses say: `--state`, `--name`, `--site` and `--where`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

import jdl
from muster.client.client import Client
from muster.messages.agent import JobStatus, Which
from muster.states import State

_FIELDS = JobStatus.__struct_fields__
_POSSIBLE_BEFORE_BEGUN = (State.WAITING, State.HELD, State.CANCELLED, State.ABORTED, State.DONE)


class Filter(msgspec.Struct, frozen=True):
    """A job must pass every option that was given, with any one of its values."""

    states: frozenset[State] = frozenset()
    names: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    where: "jdl.Expression | None" = None

    def __bool__(self) -> bool:
        return bool(self.states or self.names or self.sites) or self.where is not None

    def admits(self, job: JobStatus) -> bool:
        return (
            (not self.states or job.state in self.states)
            and (not self.names or any(fnmatchcase(job.name, name) for name in self.names))
            and (not self.sites or any(site in job.sites for site in self.sites))
            and (self.where is None or _holds(self.where, job))
        )

    def select(self, client: Client, ids: Sequence[str] = ()) -> list[JobStatus]:
        """The jobs that pass. A group counts as one job, but one that is named in `ids` stands for its members."""
        if ids:
            return [each for job in client.statuses(ids) for each in self._within(client, job)]
        active_only = bool(self.states) and not any(state.ended for state in self.states)
        return list(filter(self.admits, client.jobs(active_only=active_only)))

    def _within(self, client: Client, job: JobStatus) -> Iterator[JobStatus]:
        if job.counts is None:
            yield from filter(self.admits, [job])
            return
        # A sweep may be vast, and these filters never pass a member that has not begun.
        begun = self.sites or (self.states and self.states.isdisjoint(_POSSIBLE_BEFORE_BEGUN))
        for member in client.members(job.id, Which.BEGUN if begun else Which.ALL):
            yield from self._within(client, member)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets them as one argument: `only`, a `Filter` that is false if empty."""

    @click.option("--state", multiple=True, metavar="S", callback=_states, help="Only jobs in these states: a,b.")
    @click.option("--name", multiple=True, metavar="GLOB", help="Only jobs with such a name.")
    @click.option("--site", multiple=True, metavar="S", help="Only jobs that run, or last ran, at this site.")
    @click.option("--where", metavar="EXPR", callback=_expression, help="Only jobs whose status makes this true.")
    @functools.wraps(command)
    def filtered(**given: Any) -> None:
        only = Filter(*map(given.pop, ("state", "name", "site", "where")))
        command(only=only, **given)

    return filtered


def _states(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> frozenset[State]:
    words = [word.strip().lower() for each in given for word in each.split(",")]
    if unknown := [word for word in words if word not in list(State)]:
        raise click.BadParameter(f"there is no state {unknown[0]!r}; the states are {', '.join(State)}")
    return frozenset(map(State, words))


def _expression(ctx: click.Context, parameter: click.Parameter, text: str | None) -> "jdl.Expression | None":
    if text is None:
        return None
    try:
        expression = jdl.parse_expression(text)
    except jdl.JDLError as error:
        raise click.BadParameter(f"at column {error.column}, {error.message}") from None
    # A misspelt field would be undefined, and so choose no job, or under `isUndefined` every one.
    if unknown := sorted(jdl.references(expression) - {*_FIELDS, jdl.EVERY_ATTRIBUTE}):
        from jdl.errors import suggestion

        hint = suggestion(unknown[0], _FIELDS) or f"; put text in double quotes. The fields are {', '.join(_FIELDS)}"
        raise click.BadParameter(f"a status has no field {unknown[0]!r}{hint}")
    return expression


def _holds(expression: "jdl.Expression", job: JobStatus) -> bool:
    from jdl.classad.values import truth

    fields = msgspec.to_builtins(msgspec.structs.asdict(job))
    ad = jdl.ClassAd.from_values({name: value for name, value in fields.items() if value is not None})
    return truth(ad.evaluate_expression(expression)) is True
