"""The program of every job: it runs Snakemake, having laid out the workflow if the job carries its files.

Its Python has Snakemake, but need not have Muster.
"""

import json
import os
import sys
import time
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

NOT_SENT = "not-an-input-of-this-job"


def job_key(job: Any) -> str:
    return json.dumps([job.name, job.wildcards_dict], sort_keys=True)


def input_names(job: Any) -> list[str]:
    """An absolute path may depend on where the folder is, so only its last part counts."""
    names = (each.storage_object.query if each.is_storage else str(each) for each in job.input)
    return sorted(os.path.basename(name) if os.path.isabs(name) else name for name in names)


def unpack(archive: str) -> None:
    with zipfile.ZipFile(archive) as sources:
        for member in sources.infolist():
            if not os.path.lexists(member.filename):
                os.chmod(sources.extract(member), member.external_attr >> 16 & 0o777)


def add_names(names: Iterable[str]) -> None:
    """A broken link is found by `glob_wildcards`, but cannot be mistaken for an empty file."""
    for name in names:
        with suppress(FileExistsError, NotADirectoryError):
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            os.symlink(f"/{NOT_SENT}/{name}", name)


def check_inputs(expected: dict[str, list[str]]) -> None:
    """Snakemake works out a job's inputs anew here. With other ones, the job would succeed with a wrong result."""
    from snakemake.jobs import Job
    from snakemake_interface_common.exceptions import WorkflowError

    prepare = Job.prepare

    async def checked(job: Any) -> None:
        found = input_names(job)
        if found != (wanted := expected.get(job_key(job), found)):
            differing = ", ".join(sorted(set(found) ^ set(wanted))[:5])
            raise WorkflowError(
                f"rule {job.name} has other inputs at this site than on your machine ({differing}), because the "
                "Snakefile looks at files that were not sent; name them with --muster-sources"
            )
        for name in job.input:  # Snakemake refuses an output that seems older than an input.
            if os.path.exists(name) and os.stat(name).st_mtime > time.time():
                with suppress(OSError):
                    os.utime(name)
        await prepare(job)

    Job.prepare = checked


def main(order_file: str) -> None:
    os.dup2(1, 2)  # One log, in order, as under a batch system.
    with open(order_file) as file:
        order = json.load(file)
    if sent := order.get("sent"):
        unpack(sent["sources"])
        with open(sent["names"]) as file:
            add_names(json.load(file))
        os.makedirs(sent["folder"], exist_ok=True)
        os.chdir(sent["folder"])
    sys.path[0] = os.getcwd()  # As under `python -m snakemake`.

    from snakemake import cli
    from snakemake.jobs import Job

    # `--retries 0` leaves a rule's own `retries`, which would be spent here, within the first attempt's limits.
    Job.restart_times = 0
    if sent:
        check_inputs(sent["inputs"])
    cli.main(order["arguments"])


if __name__ == "__main__":
    main(sys.argv[1])
