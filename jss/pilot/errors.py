"""The error that ends an attempt through no fault of the job's."""


class Fault(Exception):
    """The site is at fault, and not the job."""
