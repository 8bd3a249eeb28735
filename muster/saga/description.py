"""`Description`: what to run. Values are converted as they are set, so a wrong one is refused at its own line."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, ClassVar

from muster.saga import constants as c
from muster.saga.attributes import Attributes


def _texts(value: Any) -> list[str]:
    return [str(each) for each in value] if isinstance(value, Iterable) and not isinstance(value, str) else [str(value)]


def _amount(value: Any) -> int | float:
    if not 0 <= (number := float(value)) < float("inf"):
        raise ValueError("it must be a number, 0 or more")
    return int(number) if number.is_integer() else number


def _count(value: Any) -> int:
    if not isinstance(number := _amount(value), int):
        raise ValueError("it must be a whole number")
    return number


def _flag(value: Any) -> bool:
    return value.lower() in ("true", "yes", "on", "1") if isinstance(value, str) else bool(value)


def _moment(value: Any) -> float:
    return value.timestamp() if isinstance(value, datetime) else _amount(value)


def _variables(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        if not all("=" in each for each in _texts(value)):
            raise ValueError('give a dict, or a list of "NAME=value"')
        value = dict(each.split("=", 1) for each in _texts(value))
    for name in value:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is no name for a variable")
    return {name: str(text) for name, text in value.items()}


class Description(Attributes):
    _declared: ClassVar = {
        **dict.fromkeys((c.NAME, c.EXECUTABLE, c.WORKING_DIRECTORY, c.INPUT, c.OUTPUT, c.ERROR), str),
        **dict.fromkeys((c.SPMD_VARIATION, c.CPU_ARCHITECTURE, c.OPERATING_SYSTEM_TYPE, c.QUEUE, c.PROJECT), str),
        **dict.fromkeys((c.ARGUMENTS, c.PRE_EXEC, c.POST_EXEC, c.FILE_TRANSFER), _texts),
        **dict.fromkeys((c.CANDIDATE_HOSTS, c.JOB_CONTACT), _texts),
        **dict.fromkeys((c.TOTAL_CPU_COUNT, c.TOTAL_GPU_COUNT, c.NUMBER_OF_PROCESSES), _count),
        **dict.fromkeys((c.PROCESSES_PER_HOST, c.THREADS_PER_PROCESS), _count),
        **dict.fromkeys((c.WALL_TIME_LIMIT, c.TOTAL_CPU_TIME, c.TOTAL_PHYSICAL_MEMORY), _amount),
        **dict.fromkeys((c.CLEANUP, c.INTERACTIVE), _flag),
        c.ENVIRONMENT: _variables,
        c.JOB_START_TIME: _moment,
        c.SYSTEM_ARCHITECTURE: dict,
    }

    def __repr__(self) -> str:
        return f"Description({self.as_dict()})"
