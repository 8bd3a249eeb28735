"""`{}`, `{COLUMN}` and `{#}` in the words of a command, and keeping their values from being read as shell text."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence

from jdl.errors import quoted, suggestion
from jdl.groups import Column
from jdl.templates import MARK, mark
from muster.errors import InvalidJob

_BRACES = re.compile(r"(\$?)\{([^{}]*)\}")
_LIKE_A_NAME = re.compile(r"\w[\w .-]*")
_POSIX_SHELL = r"(?:r?ba|da|z|[mo]?k|y?a|po)?sh"
_SHELL = re.compile(rf"{_POSIX_SHELL}|t?csh|fish")
_EVALUATES = re.compile(
    rf"\b(?:eval|let|trap|ssh|watch|(?:{_SHELL.pattern}|su)\s[^;\n]*-\w*c|(?:declare|typeset|local)\s+-\w*i)\s"
    r"|\[\[.*\s-(?:eq|ne|[lg][te])\s|[$\w]\[[^\]]*mstr|\$\{[^}]*:[^-=+?][^}]*mstr"
)
"""Commands and forms that would read a variable's value as code, or as arithmetic, which can run code."""
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_@%+=:,./\n-]|^\n", re.MULTILINE)
_TOKEN = re.compile(rf"{MARK.pattern}|\\.|\$?\(\(|\$\(|<<<|<<|\$'|(?<![^\s;])#|[()'\"`\n]", re.DOTALL)
_CLOSES = {"'": "'", '"': '"', "`": "`", "$'": "'", "$(": ")", "(": ")", "#": "\n"}
_REFERENCES = {"'": "'\"${%s}\"'", '"': "${%s}", "#": "${%s}"}


def in_braces(words: Iterable[str]) -> set[str]:
    return {found[2] for word in words for found in _BRACES.finditer(word) if not found[1]} - {"", "#"}


class Placeholders:
    """Turns placeholders into the marks of their columns. `names` are a table's; a list and an array have none."""

    def __init__(self, names: Sequence[str], index_column: int, warn: Callable[[str], object]) -> None:
        self._names = names
        self._columns = {name.casefold(): number for number, name in enumerate(names)}
        self._columns |= {name: number for number, name in enumerate(names)} | {"#": index_column}
        if not names[1:]:
            self._columns[""] = 0
        self._warn = warn

    def marked(self, word: str, is_a_name: bool = False) -> str:
        """In a word that `is_a_name`, of a file or of the job, braces can hardly mean anything else."""

        def replaced(found: re.Match[str]) -> str:
            column = self._columns.get(found[2], self._columns.get(found[2].casefold()))
            if found[1]:
                if found[2] in self._names:
                    self._warn(f"{found[0]} is left for a shell, as a variable; for the column, leave out the $")
                return found[0]
            if column is None:
                self._check_unknown(found[2], is_a_name or (word == "{}"))
            return found[0] if column is None else mark(column)

        return _BRACES.sub(replaced, word)

    def _check_unknown(self, text: str, is_certain: bool) -> None:
        if not self._names or not (_LIKE_A_NAME.fullmatch(text.strip()) or (is_certain and not text)):
            return
        problem, columns = f"{{{text}}} names no column", ", ".join(f"{{{name}}}" for name in self._names[:20])
        is_spaced = text != text.strip() and text.strip().casefold() not in self._columns
        if not is_spaced and (close := suggestion(text.strip(), self._names)):
            raise InvalidJob(f"{problem}{close} If the braces are the program's own, put a space inside them")
        if is_certain:
            raise InvalidJob(f"{problem}; the table has {columns}")
        if text.isidentifier() and text != "print":
            self._warn(f"{problem}, so it stays as it is; the table has {columns}")


def script_place(argv: Sequence[str]) -> int | None:
    """Which word a shell will read as its script, as in `sh -c SCRIPT`."""
    shell = next((place for place, word in enumerate(argv) if _SHELL.fullmatch(posixpath.basename(word))), len(argv))
    has_flag = False
    for place in range(shell + 1, len(argv)):
        if argv[place].startswith(("-", "+")):
            has_flag |= bool(re.fullmatch("-[A-Za-z]*c[A-Za-z]*", argv[place]))
        elif not re.fullmatch("[-+][A-Za-z]*[oO]", argv[place - 1]):
            return place if has_flag else None
    return None


def is_plain(column: Column) -> bool:
    """Whether every value means itself wherever it stands in shell text."""
    if any("\n" in value for value in column.values):
        return False
    return not _NOT_PLAIN.search(column.lines or "".join(f"{value}\n" for value in column.values))


def with_variables(shell: Sequence[str], script: str, variables: dict[str, str]) -> str:
    """Shell text in which these marks have become variables, quoted to suit their places.

    `shell` is the words before it. Places where even a variable's value would be read as code are refused.
    """
    opened: list[str] = []
    has_document = False
    is_posix = any(re.fullmatch(_POSIX_SHELL, posixpath.basename(word)) for word in shell)
    statements = (each for each in re.split(r"[;\n]", script) if not variables.keys().isdisjoint(MARK.findall(each)))
    is_unsafe = not is_posix or any(map(_EVALUATES.search, statements))

    def replaced(found: re.Match[str]) -> str:
        nonlocal has_document
        token, within = found[0], opened[-1] if opened else ""
        if token in variables:
            if is_unsafe or has_document or {"((", "$((", "`", "$'"}.intersection(opened):
                raise InvalidJob(
                    f"in {quoted(MARK.sub('{}', script))}, a value with spaces or signs could be read as shell text; "
                    "give it as an argument, as in: sh -c 'echo \"$1\"' sh {}"
                )
            return _REFERENCES.get(within, '"${%s}"') % variables[token]
        if within == "'":
            token = token[-1]  # A backslash or a dollar means nothing there.
        if token == _CLOSES.get(within) or (token == ")" and within.endswith("((")):
            opened[-1:] = ["("] if within.endswith("((") else []
        elif within in ("'", "$'", "#") or (within == '"' and token not in ("$(", "$((", "`")):
            pass
        elif token == "<<":
            has_document |= not within.endswith("((")
        elif token in _CLOSES or token.endswith("(("):
            opened.append(token)
        return found[0]

    return _TOKEN.sub(replaced, script.replace("\\mstr", "\\\\mstr"))
