"""The errors that end an attempt through no fault of its program's."""

import errno
import os


class Fault(Exception):
    """The site is at fault, and not the job."""


class SoftwareError(Fault):
    """The software that the job is to run in cannot be had at this site."""


def lack_of_room(complaint: object) -> str:
    """The words in which it tells of a full disk or a spent quota, if it does. A program can tell only in words."""
    words = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
    return next((each for each in words if each.lower() in str(complaint).lower()), "")
