"""Nothing that a user, a site or a broker wrote can steer the terminal."""

import json
import unicodedata

import click
import pytest
from click.testing import CliRunner

from muster.cli import muster, printing
from tests.support.harness import ROOT

STEERING = [
    each
    for each in map(chr, range(0x3000))
    if unicodedata.category(each) in ("Cc", "Zl", "Zp")
    or unicodedata.bidirectional(each) in ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
]
NASTY = "é日本" + "".join(STEERING)


def raw_in(text):
    return set(text) & set(STEERING) - {"\n", "\t"}


@pytest.mark.parametrize(
    "show",
    [printing.say, printing.tell, printing.print_json, lambda text: printing.print_table([text], [[text]])],
)
def test_controls_are_shown_as_escapes(show):
    shown = CliRunner().invoke(click.command("show")(lambda: show(NASTY))).output_bytes.decode()
    assert "é日本" in shown and "202e" in shown and not raw_in(shown)


def test_a_cell_stays_on_its_line():
    assert not set(printing.plain(NASTY)) & set(STEERING)


def test_what_programs_read_is_unchanged(capsysbinary):
    printing.print_json([NASTY], one_line=True)
    assert json.loads(capsysbinary.readouterr().out) == [NASTY]
    printing.write(NASTY.encode())
    printing.print_document(NASTY)
    assert capsysbinary.readouterr().out == 2 * NASTY.encode()


@pytest.mark.parametrize("arguments", [["check", "no\x9bsuch\u202e"], ["ps", "extra\x1b]0;title\x07"]])
def test_errors_do_not_repeat_controls(arguments):
    result = CliRunner().invoke(muster, arguments)
    assert result.exit_code and "\\x" in result.output and not raw_in(result.output)


def test_commands_print_through_the_one_module():
    in_colour_or_ours = {"printing/__init__.py", "grid/site.py", "admin/completion.py"}
    cli = ROOT / "muster/cli"
    found = {str(path.relative_to(cli)) for path in cli.rglob("*.py") if "click.echo(" in path.read_text()}
    assert "printing/__init__.py" in found and found <= in_colour_or_ours


@pytest.mark.parametrize("data", [b"", b'"', NASTY.encode() + b'\\"\xff\xe2\x82'])
def test_a_stream_as_json_is_the_same_wherever_its_chunks_are_cut(data, capsysbinary):
    printing.print_json({"id": "7", "stderr": data.decode(errors="replace")})
    whole = capsysbinary.readouterr().out
    printing.print_stream("7", (bytes([byte]) for byte in data), stderr=True, as_json=True)
    assert capsysbinary.readouterr().out == whole
