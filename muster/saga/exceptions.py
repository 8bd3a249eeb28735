"""SAGA's exceptions."""

import traceback

from muster.errors import MusterError

__all__ = [
    "AlreadyExists",
    "AuthenticationFailed",
    "AuthorizationFailed",
    "BadParameter",
    "DoesNotExist",
    "IncorrectState",
    "IncorrectURL",
    "NoSuccess",
    "NotImplemented",
    "PermissionDenied",
    "SagaException",
    "Timeout",
]


class SagaException(MusterError):
    """The base of all SAGA's exceptions."""

    def get_message(self) -> str:
        return str(self)

    def get_type(self) -> str:
        return self.__class__.__name__

    def get_traceback(self) -> str:
        return "".join(traceback.format_exception(self))

    message = property(get_message)
    type = property(get_type)
    traceback = property(get_traceback)


class NotImplemented(SagaException):
    """The service cannot do that."""


class IncorrectURL(SagaException):
    """A URL is malformed, or of an unknown scheme."""


class BadParameter(SagaException):
    """An argument or an attribute is wrong, or is not supported."""


class AlreadyExists(SagaException):
    """What was to be made is there already."""


class DoesNotExist(SagaException):
    """No job, file or attribute has that name."""


class IncorrectState(SagaException):
    """The job or the service is in a state that does not allow that."""


class PermissionDenied(SagaException):
    """The user may not do that."""


class AuthorizationFailed(SagaException):
    """The service does not admit the user."""


class AuthenticationFailed(SagaException):
    """The user or the service could not prove who it is."""


class Timeout(SagaException):
    """The service did not answer in time."""


class NoSuccess(SagaException):
    """Any other failure."""
