"""The errors that Muster raises. They cross the wire by class name."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path


class MusterError(Exception):
    """The base of every error; its text says what went wrong and what to do. It shows no URL's secrets."""

    def __str__(self) -> str:
        if "://" not in (text := super().__str__()):
            return text
        from jdl.urls import scrubbed  # Every command imports this module, and few need that one.

        return scrubbed(text)


class InvalidJob(MusterError):
    """A job description, or a file it names, is wrong."""


class ConfigError(MusterError):
    """`muster.toml`, or another file of settings, is wrong."""


class Refused(MusterError):
    """A well-formed request cannot be granted."""


class UnknownJob(Refused):
    """No job has that id."""


class NotAuthorized(Refused):
    """A peer does not accept our key, or does not hold the key we expect of it."""


class NotAllowed(Refused):
    """The caller's key is admitted, but may not make this request."""


class OutputConflict(MusterError):
    """Every file was fetched, but some went beside local files that had changed. `paths` lists all that landed."""

    def __init__(self, message: str, paths: "Sequence[Path]" = ()) -> None:
        super().__init__(message)
        self.paths = list(paths)


class CallFailed(MusterError):
    """A call of an executor neither returned nor raised, as when it crashed or passed a limit."""


class NoRoom(MusterError):
    """A disk or a quota is full. The same request may be granted once there is room."""


class Unreachable(MusterError):
    """A daemon does not answer. The request may or may not have taken effect, and is safe to repeat."""


class Busy(Unreachable):
    """The caller is over a listener's limit. The request had no effect, and may be repeated in a moment."""


class BrokerAway(Unreachable):
    """A shared broker does not answer. Unlike a home's own daemons, it cannot be started from here."""


class Timeout(MusterError, TimeoutError):
    """The time allowed for a wait ran out."""


class AdsUnknown(Refused):
    """The broker does not hold the caller's current ads: announce them and ask again."""


def rebuild(name: str, message: str) -> MusterError:
    """The error that a peer reported; a kind from a newer peer becomes a plain `MusterError`."""
    kind = globals().get(name)
    return kind(message) if isinstance(kind, type) and issubclass(kind, MusterError) else MusterError(message)


def describe(error: OSError | MusterError) -> str:
    """The text for a user: an operating-system error as `path: cause`, and one of Muster's as it is."""
    if isinstance(error, MusterError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
