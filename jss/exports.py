"""Sending an ended job's outputs on: to its client's folder, and to the URLs that it named."""

import posixpath
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from jss import urls, verdict
from jss.model import Attempt
from jss.pilot.names import belongs, stays_inside
from jss.sandboxes import Sandboxes
from muster.errors import MusterError
from muster.messages.jss import OutputFile
from muster.outputs import save_output


def export(attempt: Attempt, sandboxes: Sandboxes, ssh_options: Callable[[str], list[str]]) -> None:
    """Blocks until all have arrived. It may be repeated after a crash."""
    destinations = attempt.order.work.description.output_destinations
    sent = [
        (output, url)
        for output in (verdict.as_written(attempt) if destinations else ())
        for entry, destination in destinations.items()
        if output.name and not output.name.endswith("/") and (url := _destination(output.name, entry, destination))
    ]
    for folder in attempt.folders:
        Path(folder).mkdir(parents=True, exist_ok=True)
        # As in HTCondor, a file that is bound for a URL is not left in the submitter's folder as well.
        elsewhere = {output for output, _ in sent if folder != attempt.output_dir}
        for output in (each for each in attempt.outputs if each.name and each not in elsewhere):
            save_output(output, Path(folder), sandboxes.read_output)
    for output, url in sent:
        send(output, url, sandboxes, ssh_options, attempt.order.work.public_only)


def send(
    output: OutputFile,
    url: str,
    sandboxes: Sandboxes,
    ssh_options: Callable[[str], list[str]],
    public_only: bool = False,
) -> None:
    if output.content is None:
        urls.upload(sandboxes.output_path(output.key), url, ssh_options, public_only)
        return
    with tempfile.NamedTemporaryFile() as small:
        small.write(output.content)
        small.flush()
        urls.upload(Path(small.name), url, ssh_options, public_only)


def _destination(name: str, entry: str, url: str) -> str:
    """Where an entry of the sandbox sends a file, if the file is one of that entry's."""
    entry = posixpath.normpath(entry)
    if name == entry:
        return _below(url, name) if url.endswith("/") else url
    if name.startswith(f"{entry}/") and not url.endswith("/"):
        return _below(f"{url}/", name.removeprefix(f"{entry}/"))
    return _below(url, name) if belongs(name, entry) and url.endswith("/") else ""


def _below(folder_url: str, name: str) -> str:
    if not stays_inside(name):
        raise MusterError(f"the output {name!r} would land outside {urls.redacted(folder_url)}")
    return folder_url + quote(name)
