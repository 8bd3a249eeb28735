"""`.musterignore`: the names that are left out of an input folder, by the rules of gitignore."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from jdl import disk, text
from muster.errors import InvalidJob
from muster.files.manifest import encode, shown

FILE_NAME = ".musterignore"
_MOST_BYTES = 1 << 16

Rule = tuple[str, str, bool]
"""As seen from one folder: that folder's path from the rule's file, a regular expression, and whether it excludes.

The expression is sought in that path followed by a name, which for a folder ends in a slash. The last rule that is
found decides. In this form a pilot can apply the rules too, with only the standard library.
"""


def is_ignored(rules: Sequence[Rule], name: str) -> bool:
    """`name` is encoded, and lies directly in the folder that the rules are seen from."""
    found = (
        excludes for above, pattern, excludes in reversed(rules) if _search(pattern, disk.is_confined())(above + name)
    )
    return next(found, False)


def within(rules: Sequence[Rule], name: str) -> tuple[Rule, ...]:
    """The same rules, as seen from a subfolder."""
    return tuple((f"{above}{name}/", pattern, excludes) for above, pattern, excludes in rules)


def inherited(folder: Path, base: Path) -> tuple[Rule, ...]:
    """The rules of the files above `folder`, up to the one in `base`. None holds for a folder outside that."""
    folder, here = Path(os.path.abspath(folder)), Path(os.path.abspath(base))
    rules: tuple[Rule, ...] = ()
    for step in folder.relative_to(here).parts if folder.is_relative_to(here) else ():
        rules, here = within((*rules, *read(here)), encode(step)), here / step
    return rules


def read(folder: Path) -> tuple[Rule, ...]:
    """The rules of the folder's own file, if it has one."""
    if not disk.is_file(path := folder / FILE_NAME):
        return ()
    with disk.open_file(path) as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InvalidJob(
            f"{shown(str(path))} has over {_MOST_BYTES >> 10} KB; name folders and patterns, not each file"
        )
    return _parse(data, shown(str(path)), disk.is_confined())


@lru_cache(maxsize=64)
def _parse(data: bytes, where: str, is_strangers: bool) -> tuple[Rule, ...]:
    patterns = []
    for number, line in enumerate(text.plain_lines(text.decode(data)).split("\n"), 1):
        try:
            if translated := _translate(line):
                _search(translated[0], is_strangers)
                patterns.append(translated)
        except (ValueError, re.error):
            raise InvalidJob(
                f'{where}:{number}: "{line[:60]}" is not a valid pattern; write it as in a .gitignore'
            ) from None
    runs = groupby(patterns, key=lambda each: each[1])
    return tuple(("", "|".join(pattern for pattern, _ in run), excludes) for excludes, run in runs)


def _translate(line: str) -> tuple[str, bool] | None:
    """pathspec's expressions also match all that a folder holds. Here each name is judged alone, as git does it."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # Few folders have such a file.

    pattern, excludes = GitIgnoreSpecPattern.pattern_to_regex(f"{line}*/" if line.endswith("/**/") else line)
    if pattern is None:
        return None
    pattern = re.sub(r"\(\?P<\w+>/\)", "/$", pattern)
    return f"(?s:{pattern}.)" if pattern.endswith("/") else f"(?s:{pattern})", bool(excludes)


@lru_cache(maxsize=256)
def _search(pattern: str, is_strangers: bool) -> Callable[[str], object]:
    if not is_strangers:
        return re.compile(pattern).search
    import re2  # With `re`, a pattern of many stars could keep a portal busy for years.

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error:
        raise InvalidJob(f"a {FILE_NAME} has a pattern that is too hard to match; simplify it") from None
    return search
