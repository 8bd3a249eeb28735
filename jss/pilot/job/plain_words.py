"""Telling when bash would do nothing with a job's `Arguments` but split them, so that no shell need be started."""

from __future__ import annotations

import re

_QUOTED = r"""'[^'\0\1\x7f]*'|"[^"\0\1\x7f$`\\]*\""""
"""Bash uses two control characters as marks of its own."""
_PLAIN = re.compile(rf"""(?:[^\0-\x08\n-\x1f\x7f|&;()<>$`\\"'*?\[{{~#]|(?<=[^ \t])#|{_QUOTED})*""")
_WORD = re.compile(rf"""(?:[^ \t"']+|{_QUOTED})+""")
_QUOTES = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_BUILTINS = frozenset(
    """. : [ alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs disown echo
    enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile popd printf
    pushd pwd read readarray readonly return set shift shopt source suspend test times trap true type typeset ulimit
    umask unalias unset wait""".split()  # noqa: SIM905
)
"""Keywords such as `time` are not among them: a script has its program in `"$@"`, where bash sees none."""
_HEEDED = frozenset(("BASH_ENV", "SSH_CLIENT", "SSH2_CLIENT", "SHELLOPTS", "BASHOPTS", "EXECIGNORE", "PWD"))
"""With one of these, bash may read a file first, or take options, or have a variable to put right."""


def split(text: str) -> list[str] | None:
    """The words of shell text, unless it has more than blanks and plain quotes for a shell to act on."""
    if not _PLAIN.fullmatch(text):
        return None
    return [_QUOTES.sub(r"\1\2", word) if "'" in word or '"' in word else word for word in _WORD.findall(text)]


def is_plain_program(name: str, environment: dict[str, str]) -> bool:
    """Whether bash would only start the file that `spawning.which` finds for that name."""
    if not environment.keys().isdisjoint(_HEEDED):
        return False
    is_function = f"BASH_FUNC_{name}%%" in environment or f"BASH_FUNC_{name}()" in environment
    is_shells = is_function or name in _BUILTINS or name.startswith("%")
    return not is_shells and ("/" in name or "~" not in environment.get("PATH", "~"))
