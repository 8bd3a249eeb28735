"""The error that ends an attempt through no fault of the job's."""

from __future__ import annotations


class Fault(Exception):
    """The site is at fault, and not the job."""
