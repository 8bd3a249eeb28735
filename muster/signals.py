"""The signals that can be sent to a job."""

import signal

from muster.errors import Refused

_HIGHEST = 64
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT)


def is_signal_name(word: str) -> bool:
    return _full_name(word) in signal.Signals.__members__


def _full_name(word: str) -> str:
    return f"SIG{word.upper().removeprefix('SIG')}"


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"


def signal_number(given: str | int) -> int:
    """From `USR1`, `sigusr1` or 10. Raises `Refused`."""
    word = str(given)
    if is_signal_name(word):
        number = signal.Signals[_full_name(word)].value
    elif word.isascii() and word.isdecimal() and len(word) < 3 and 0 < int(word) <= _HIGHEST:
        number = int(word)
    else:
        raise Refused(f"there is no signal {word!r}; give a name such as USR1, or a number from 1 to {_HIGHEST}")
    if number in _JOB_CONTROL:  # These would bypass the job's state and its WallTime.
        raise Refused(f"{signal_name(number)} is not sent to jobs; use `muster suspend` and `muster resume`")
    return number
