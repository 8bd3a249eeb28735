"""The errors that end an attempt through no fault of its program's."""

import errno
import os


class Fault(Exception):
    """The site is at fault, and not the job."""


class SoftwareError(Fault):
    """The software that the job is to run in cannot be had at this site."""


class ContainerFault(Fault):
    """The container runtime failed this time. The node may still be good for other jobs."""


def lack_of_room(complaint: object) -> str:
    """The system's words for a full disk or a spent quota, if an error or a program's text tells of one."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if getattr(complaint, "errno", None) == number or os.strerror(number).lower() in str(complaint).lower():
            return os.strerror(number)
    return ""
