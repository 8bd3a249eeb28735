"""The portal's own refusals, and the HTTP status that fits each of Muster's errors."""

from muster.errors import (
    Busy,
    InvalidJob,
    MusterError,
    NotAllowed,
    NotAuthorized,
    Refused,
    Timeout,
    UnknownJob,
    Unreachable,
)


class NotLoggedIn(Refused):
    """The caller has not shown who they are."""


class Forbidden(Refused):
    """The caller may not do this, or the request may be forged."""


class TooManyLogins(Refused):
    """An account or an address has had too many failed logins lately."""


class TooLarge(Refused):
    """A request's body is over its limit."""


_STATUSES: dict[type, int] = {
    NotLoggedIn: 401,
    Forbidden: 403,
    NotAllowed: 403,
    UnknownJob: 404,
    TooLarge: 413,
    InvalidJob: 422,
    TooManyLogins: 429,
    Busy: 429,
    NotAuthorized: 503,  # It is the portal that the agent turns away, not the caller.
    Unreachable: 503,
    Timeout: 504,
    Refused: 409,
}


def status_of(error: MusterError) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
