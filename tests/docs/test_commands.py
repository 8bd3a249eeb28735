"""The command reference has just the commands and options that exist, and no page uses another."""

import re
from collections import defaultdict
from itertools import takewhile

import click
import pytest

from muster.cli import muster
from muster_portal.__main__ import portal
from muster_testbed.__main__ import testbed as grid_commands
from tests.support.manual import PAGES, blocks, prose, rows, spans

PROGRAMS = {("portal",): portal, ("testbed",): grid_commands}
"""`muster` hands these their arguments unread."""
WORD = re.compile(r"[a-z][a-z-]*")
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z0-9-]*")


def walk(command, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(PROGRAMS.get((*path, name)) or command.get_command(context, name), (*path, name))


COMMANDS = dict(walk(muster))


def options(path):
    given = [each for each in COMMANDS[path].params if isinstance(each, click.Option) and not each.hidden]
    return {name for each in given for name in (*each.opts, *each.secondary_opts)}


def options_in(cell):
    return set(OPTION.findall(" ".join(spans(cell))))


def reference():
    """The options of each command. A name in italics stands for the table that it heads."""
    listed, shared, heading = {}, defaultdict(set), None
    for first, second, *_ in rows("docs/reference/commands.md"):
        if not first.startswith("`"):
            heading = first.partition(",")[0]
        elif heading == "Command":
            listed |= {tuple(takewhile(WORD.fullmatch, each.split())): second for each in spans(first)}
        else:
            shared[heading] |= options_in(first)
    return {
        path: options_in(cell).union(*(names for title, names in shared.items() if title in cell))
        for path, cell in listed.items()
    }


def test_the_reference_has_every_command_and_option():
    runnable = [path for path, each in COMMANDS.items() if getattr(each, "invoke_without_command", True)]
    assert reference() == {path: options(path) for path in runnable}, "docs/reference/commands.md is out of date"


def fault(line):
    path, words = (), line.split()
    while words and isinstance(COMMANDS[path], click.Group) and WORD.fullmatch(words[0]):
        path = (*path, words.pop(0))
        if path not in COMMANDS:
            return f"there is no `muster {' '.join(path)}`"
    unknown = set(OPTION.findall(" ".join(words))) - options(path) - {"--help"}
    return unknown and f"`muster {' '.join(path)}` has no {min(unknown)}"


@pytest.mark.parametrize("page", PAGES)
def test_a_page_uses_only_what_exists(page):
    scripts = "\n".join(blocks(page, "sh") + blocks(page, "console")).replace("\\\n", "")
    lines = [*(line.partition(" #")[0] for line in scripts.splitlines()), *spans(prose(page))]
    uses = [use for line in lines for use in re.findall(r"(?:^ *|[$|] |\()muster ([^|&;)]*)", line)]
    assert list(filter(None, (fault(use.partition(" -- ")[0]) for use in uses))) == []
