"""Where a job's files come from and go to, when its description says so with URLs."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from jdl import urls
from jdl.classad.values import Value
from jdl.errors import quoted
from jdl.glite import converters as to
from jdl.glite import data

_GLOB = re.compile(r"[*?[]")
_KEPT = re.compile(r"gsiftp://localhost(/|$)", re.IGNORECASE)  # gLite's way to say "keep it until I fetch it".


def based_inputs(base: Value, entries: Sequence[str]) -> tuple[str, ...]:
    """The input sandbox, with its relative entries put under `base`."""
    folder = to.text(base).strip()
    if not folder:
        return tuple(entries)
    remote = urls.is_url(folder) and not urls.is_local(folder)
    if urls.is_on_grid(folder):
        folder = folder.rstrip("/") + "/"
    else:
        folder = _folder_url(folder, is_source=True) if remote else to.local_path(folder).rstrip("/") + "/"

    def based(entry: str) -> str:
        if urls.is_url(entry) or entry.startswith(("/", "~")):
            return entry
        if remote and _GLOB.search(entry):
            raise to.InvalidValue(f"is a server, where {quoted(entry)} cannot be expanded; name each file")
        return to.input_entry(folder + quote(entry.removeprefix("./"))) if remote else folder + entry

    return tuple(dict.fromkeys(map(based, entries)))


def based_destinations(base: Value, entries: Sequence[str]) -> dict[str, str]:
    folder = to.text(base).strip()
    if not folder or urls.is_on_grid(folder):
        return {}
    if not urls.is_url(folder):
        raise to.InvalidValue(f"must be a URL, not {quoted(folder)}; for a folder of this machine write file:///path")
    return dict.fromkeys(entries, _folder_url(folder))


def listed_destinations(listed: Value, sandbox: Value) -> dict[str, str]:
    """`sandbox` is the list as written: repeats and empty names count as places in it."""
    if not to.names(listed):
        return {}
    targets, entries = to.texts(listed), to.texts(sandbox)
    if len(targets) != len(entries):
        raise to.InvalidValue(
            f"lists {len(targets)} and OutputSandbox {len(entries)}; give one destination for each entry"
        )
    destinations: dict[str, str] = {}
    senders: dict[str, str] = {}
    for entry, url in zip(entries, targets, strict=True):
        if not entry.strip() or not urls.is_url(url) or urls.is_on_grid(url):
            continue
        if destinations.setdefault(entry, to.url(url)) != url:
            raise to.InvalidValue(f"gives {quoted(entry)} two destinations; keep one")
        if url.endswith("/"):
            _folder_url(url)
        elif _GLOB.search(entry):
            raise to.unfit_url(url, f'{quoted(entry)} may match several files; end the URL with "/"')
        elif not urls.file_name(url):
            raise to.unfit_url(url, 'it names no file; end it with a file name, or with "/"')
        elif senders.setdefault(url, entry) != entry:
            raise to.unfit_url(url, f"both {quoted(senders[url])} and {quoted(entry)} would be written there")
    return destinations


def remarks(value: Value, *, inputs: bool) -> Iterator[str]:
    """The warnings that an attribute's URLs deserve, each a sentence that lacks only the attribute's name."""
    named = [name for name in to.names(value) if urls.is_url(name)]
    if any(map(urls.has_password, named)):
        yield "has a password in a URL, which is stored with the job"
    on_grid = (
        name for name in named if urls.is_on_grid(name) and not (data.is_logical(name) if inputs else _KEPT.match(name))
    )
    if name := next(on_grid, None):
        fault = f'names {quoted(urls.redacted(name))}, but "{urls.scheme(name)}" URLs are not honoured by this version'
        if inputs:
            yield f"{fault} of Muster, so the job cannot run; name a copy by its path, or by https, ftp or sftp"
        else:
            yield f"{fault} of Muster: the outputs are kept for `muster output`"


def _folder_url(url: str, is_source: bool = False) -> str:
    if re.search("[?#]", to.url(url, is_source)):
        raise to.unfit_url(url, 'the URL of a folder can have no "?" or "#"')
    return url if url.endswith("/") else url + "/"
