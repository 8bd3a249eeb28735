"""The errors that end an attempt through no fault of its program's."""


class Fault(Exception):
    """The site is at fault, and not the job."""


class SoftwareError(Fault):
    """The software that the job is to run in cannot be had at this site."""
