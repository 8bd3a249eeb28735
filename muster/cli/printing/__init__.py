"""How the commands print: results on stdout, as a table or as JSON, and everything else on stderr."""

import codecs
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_BIDI = (0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
"""Characters that reorder the text around them, and the separators of lines and paragraphs."""
_UNDECODED_C1 = range(0xDC80, 0xDCA0)
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_CONTROLS |= {code: f"\\u{code:04x}" for code in (*_BIDI, *_UNDECODED_C1)}
_CONTROLS_BUT_LAYOUT = {code: text for code, text in _CONTROLS.items() if chr(code) not in "\n\t"}
_RAW_IN_JSON = {code: f"\\u{code:04x}" for code in (*range(127, 160), *_BIDI)}


def plain(value: object) -> str:
    """A value on one line, with control characters escaped."""
    return "" if value is None else str(value).replace("\n", " / ").translate(_CONTROLS)


def harmless(text: str) -> str:
    """The text with control characters escaped, but for newlines and tabs."""
    return text.translate(_CONTROLS_BUT_LAYOUT)


def say(text: str = "") -> None:
    """Print a result, on stdout."""
    click.echo(harmless(text))


def print_document(text: str) -> None:
    """Print text for a program to read. Control characters are escaped only on a terminal."""
    write((harmless(text) if sys.stdout.isatty() else text).encode())


def tell(message: str) -> None:
    """Print a message for the user, on stderr."""
    click.echo(f"muster: {harmless(message)}", err=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def print_json(value: object, one_line: bool = False) -> None:
    write(_json(value, one_line) + b"\n")


def _json(value: object, one_line: bool = False) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(value), indent=-1 if one_line else 2)
    if not text.isascii() or b"\x7f" in text:
        text = text.decode().translate(_RAW_IN_JSON).encode()
    return text


def write(data: bytes, err: bool = False) -> None:
    """Write bytes unchanged, as a job's own output must be."""
    stream = (sys.stderr if err else sys.stdout).buffer
    stream.write(data)
    stream.flush()


def print_stream(job_id: str, chunks: Iterable[bytes], stderr: bool, as_json: bool) -> None:
    """Print what a job has printed on one of its streams."""
    if as_json:
        chunks = _as_json(job_id, "stderr" if stderr else "stdout", chunks)
    for chunk in chunks:
        write(chunk)


def _as_json(job_id: str, stream: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The pieces of one JSON object. None is given before the first chunk has come, as asking for that may fail."""
    texts = codecs.iterdecode(chunks, "utf-8", errors="replace")
    opening, _, closing = _json({"id": job_id, stream: next(texts, "")}).rpartition(b'"')
    yield opening
    for text in texts:
        yield _json(text)[1:-1]
    yield b'"' + closing + b"\n"


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    print_headed(table_lines(header, rows, indent))


def print_headed(lines: Sequence[str]) -> None:
    """Print lines that are already `plain`, the first in bold."""
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def print_listing(
    as_json: bool, data: object, header: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str = ""
) -> None:
    """Print `data` as JSON, or else `rows` as a table. With no rows, `if_empty` is told in place of the table."""
    if as_json:
        print_json(data)
    elif rows or not if_empty:
        print_table(header, rows)
    else:
        tell(if_empty)


def local_time(iso: str | None) -> str:
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M:%S") if iso else ""


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"
