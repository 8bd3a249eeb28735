"""What a service needs of whoever runs its jobs. Jobs are named by the back end's own ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from muster import errors
from muster.saga import exceptions as saga
from muster.saga.translation import PreparedJob, Target
from muster.saga.url import Url

Action = Literal["cancel", "suspend", "resume", "signal"]

_ERRORS = (
    (errors.UnknownJob, saga.DoesNotExist),
    (errors.NotAuthorized, saga.AuthorizationFailed),
    (errors.InvalidJob, saga.BadParameter),
    (errors.ConfigError, saga.BadParameter),
    (errors.Refused, saga.BadParameter),
    (errors.Timeout, saga.Timeout),
    (errors.MusterError, saga.NoSuccess),
)


@contextmanager
def as_saga() -> Iterator[None]:
    try:
        yield
    except saga.SagaException:
        raise
    except errors.MusterError as error:
        raise next(ours for theirs, ours in _ERRORS if isinstance(error, theirs))(str(error)) from error
    except OSError as error:
        raise saga.NoSuccess(errors.describe(error)) from error


@dataclass(frozen=True)
class Report:
    """What is known of a job. Times are seconds since 1970."""

    state: str
    detail: str = ""
    """The back end's own state, as `model:state`."""
    reason: str = ""
    name: str | None = None
    exit_code: int | None = None
    hosts: tuple[str, ...] = ()
    created: float | None = None
    started: float | None = None
    finished: float | None = None


class Backend(Protocol):
    """A back end's methods may be called from several threads, and raise only `SagaException`."""

    target: Target
    longest_pause: float
    """The longest time between two polls of jobs that are waited for."""

    def serves(self, url: Url) -> bool:
        """Whether a service of that URL has the same jobs."""

    def submit(self, jobs: Sequence[PreparedJob]) -> Iterator[str]:
        """The ids, in order. If it raises, the jobs whose ids have not come were not taken."""

    def poll(self, ids: Sequence[str]) -> list[Report | None]:
        """None for an id that names no job. A job is in a final state only once its deliveries are made."""

    def ids(self) -> list[str]: ...

    def control(self, action: Action, ids: Sequence[str], signal: int = 0) -> None:
        """To cancel a job that has ended is no error."""

    def stream(self, job_id: str, stderr: bool) -> bytes: ...

    def log(self, job_id: str) -> str: ...

    def close(self) -> None: ...
