"""`muster submit`, and the commands that read a job without submitting it."""

from pathlib import Path
from typing import Any

import click

import jdl
from muster.cli.arguments import connect, file_argument
from muster.cli.printing import json_option, plain, print_document, print_json, say, warn
from muster.cli.run.job_options import JobCommand, job_arguments, jobs_from
from muster.errors import InvalidJob
from muster.submission.prepare import Preparation, abridged

_GROUPS = {"parametric": "sweep", "collection": "collection", "dag": "DAG"}


@click.command(cls=JobCommand, options_metavar="[OPTIONS] FILE... | [OPTIONS] -- COMMAND...")
@job_arguments
@click.option("--hold", is_flag=True, help="Queue the jobs held, until `muster release`.")
@click.option("--request-id", metavar="K", help="Submitting again with the same K gives the same ids.")
@json_option
def submit(files: tuple[Path, ...], hold: bool, request_id: str | None, as_json: bool, **options: Any) -> None:
    """Queue jobs, and print their ids once they are on disk.

    \b
      muster submit -n 2 --output out.txt -- ./simulate --fast
      muster submit --array 1-300 --output 'out-{}.txt' -- ./simulate --seed {}
      muster submit --csv runs.csv --input fit.py -- python fit.py --rate {rate}
      muster submit --after 42 --input 'out-*.txt' -- ./summarise
      muster submit job.sh                     an sbatch script; or JDL, JSDL, HTCondor's files

    In a sweep, {} is the member's number or line, {COLUMN} a cell, and {#} its index from 0.
    Options override a FILE.

    If any job is refused, none is queued. A job that is larger than all your sites is refused.
    One whose Requirements no site meets is queued with a warning, and waits for such a site.
    """
    jobs = jobs_from(files, options)
    ids = connect().submit_many(
        jobs, hold=hold, request_id=request_id, require_match=bool(options["sites"]) and not hold
    )
    if as_json:
        print_json(ids)
    else:
        say("\n".join(ids))


@click.command()
@file_argument
@json_option
def check(file: Path, as_json: bool) -> None:
    """Check a job file. No daemon is needed.

    An input file that is missing is only a warning here.
    """
    preparation = Preparation(lenient=True)
    document = preparation.read(file)
    preparation.body(document, file.parent)
    warnings = abridged(list(preparation.warnings))
    if as_json:
        print_json({"type": document.type, "jobs": document.jobs, "warnings": warnings})
        return
    for warning in warnings:
        warn(warning)
    say(f"{plain(file)}: valid, {_shape(document)}")


def _shape(document: jdl.Document) -> str:
    if not isinstance(document.body, jdl.Reading):
        return f"a {_GROUPS[document.type]} of {document.jobs:,} job{'' if document.jobs == 1 else 's'}"
    job = document.body.description
    if job.mpi and job.flavour != "plain":
        return f"an MPI job of {job.cpu_number} ranks"
    return f"a job on {job.cpus} CPU{'s' if job.cpus > 1 else ''}"


@click.command()
@file_argument
@click.option("--to", "language", required=True, type=click.Choice(["jdl", "jsdl"], case_sensitive=False))
@json_option
def convert(file: Path, language: str, as_json: bool) -> None:
    """Print a job file in another language. No daemon is needed.

    What that language cannot say is a warning, or an error if the job would not be the same without it.
    """
    from jdl.glite.writer import write_jdl
    from jdl.jsdl import write_jsdl

    document = Preparation().read(file)
    try:
        text, losses = (write_jdl if language == "jdl" else write_jsdl)(document)
    except jdl.JDLError as error:
        raise InvalidJob(str(error)) from None
    warnings = abridged([*document.warnings, *losses])
    if as_json:
        print_json({"language": language, "text": text, "warnings": warnings})
        return
    for warning in warnings:
        warn(warning)
    print_document(text)
