"""Snakemake's jobs and their files, alike for single jobs and for groups."""

from typing import Any

Job = Any
"""A single job or a group. Snakemake's interface declares only part of what an executor that carries files needs."""
File = Any
"""A path as `str`, with the flags that its rule gave it."""


def members(job: Job) -> list[Job]:
    """In an order in which they can run."""
    return list(job) if job.is_group() else [job]


def flag(file: File, *names: str) -> Any:
    """The value of the first of these flags that it has."""
    flags = getattr(file, "flags", {})
    return next((flags[name] for name in names if flags.get(name)), None)


def title(job: Job) -> str:
    if job.is_group():
        return str(job.name)
    return " ".join([job.name, *(f"{name}={value}" for name, value in job.wildcards_dict.items())])
