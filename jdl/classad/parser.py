"""From text to syntax trees: runs the lexer and the grammar, sets limits, and explains syntax errors."""

import re
from collections.abc import Container, Iterator
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, Final, NoReturn

from jdl.classad.syntax import Binding, Expression, Record, Word, walk
from jdl.errors import JDLError, Source, quoted

MAX_CHARACTERS: Final = 2**24
"""The limit for a description, which may hold the nodes of a whole DAG."""
MAX_AD_CHARACTERS: Final = 2**20
"""The limit for a single ad or expression, which a daemon may have to parse while others wait."""
MAX_TOKENS: Final = 2_000_000
MAX_NESTING: Final = 100

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CLOSING = frozenset(_CLOSERS.values())
_OPERAND_ENDS = frozenset({"NAME", "LITERAL", "WORDS", *_CLOSING})
_LOGIC = {"and": "&&", "or": "||"}
_ASSIGNMENT = re.compile(r"(?:\.\w+)*\s*=(?![=?!])")
_NO_WORDS = re.compile(r'\s*(?:\[|(?:"[^"\\]*"|\{\s*(?:"[^"\\]*"[\s,]*)*\})\s*[;\]])')
_ROOT = re.compile(r"(?<![\w./-])root\.", re.IGNORECASE)


Statements = dict[int, tuple[str, Binding]]
"""The top-level attributes of earlier texts, by their offsets: the text of each, up to its semicolon, and its tree."""


def parse_record(text: str, file: str) -> Record:
    return Record.of(_Parsing(Source(text, file), "AD").bindings(MAX_AD_CHARACTERS))


def parse_expression(text: str) -> Expression:
    parsing = _Parsing(Source(text, "<string>"), "EXPRESSION")
    expression: Expression = parsing.run(MAX_AD_CHARACTERS)
    parsing.check_nesting(expression, 0)
    return expression


def parse_bindings(source: Source, take_words: Container[str] = (), earlier: Statements | None = None) -> list[Binding]:
    """A description's attributes in order, repeats included.

    The attributes in `take_words` (lower case) may have bare words as values, at the top or within `Nodes`.
    So may any attribute, at any depth, that holds an unquoted path.

    Many descriptions that a program writes differ in one attribute. Given one `earlier` for them all, and the same
    `take_words`, an attribute that stands just as it did in an earlier one is not parsed again.
    """
    return _Parsing(source, "AD", take_words, earlier).bindings(MAX_CHARACTERS)


class _Parsing:
    """The parsing of one text. It watches the tokens go by, so as to say what a syntax error means."""

    def __init__(
        self, source: Source, goal: str, take_words: Container[str] | None = None, earlier: Statements | None = None
    ) -> None:
        self._source = source
        self._goal = goal
        self._take_words = take_words
        self._earlier = {} if earlier is None else earlier
        self._statement_ends: dict[int, int] = {}
        self._count = 0
        self._open: list[Any] = []
        self._outer_brackets = 0
        self._within_nodes = False
        self._previous: Any = SimpleNamespace(type=goal, value=None, lexpos=0, end=0)

    def bindings(self, limit: int) -> list[Binding]:
        bindings: list[Binding] = self.run(limit)
        for binding in bindings:
            self.check_nesting(binding.expression, binding.offset)
            if end := self._statement_ends.get(binding.offset):
                self._earlier[binding.offset] = self._source.text[binding.offset : end], binding
        return bindings

    def run(self, limit: int) -> Any:
        from jdl.classad import grammar, lexer  # They import PLY, which is slow to load.

        if len(self._source.text) > limit:
            raise JDLError(f"the text is too long: it may have {limit:,} characters", self._source.file)
        if lexer.has_more_tokens(self._source.text, MAX_TOKENS):
            message = f"the text is too long: it may have {MAX_TOKENS:,} names, values and signs"
            raise JDLError(f"{message}; move some of its jobs to files of their own", self._source.file)
        scanner = lexer.new_lexer(self._source)
        tokens = self._tokens(scanner, lexer)
        return grammar.new_parser(self._reject).parse(lexer=scanner, tokenfunc=partial(next, tokens, None))

    def check_nesting(self, expression: Expression, offset: int) -> None:
        """Refuse a tree so deep that printing it would overflow the stack."""
        if self._count <= MAX_NESTING:
            return
        level = [expression]
        for _ in range(MAX_NESTING + 1):
            level = [child for node in level for child in node.children()]
            if not level:
                return
        message = f"this expression is nested more than {MAX_NESTING} deep; split it into several attributes"
        raise self._source.error(offset, message)

    def _tokens(self, scanner: Any, lexer: ModuleType) -> Iterator[Any]:
        """The lexer's tokens, after one that tells the grammar its goal. Bare words or a known attribute are one."""
        yield self._previous
        name, statement = list[str](), -1
        while token := scanner.token():
            if token.type == "NAME" and self._begins_statement():
                text, binding = self._earlier.get(token.lexpos, ("", None))
                if binding and self._source.text.startswith(text, token.lexpos):
                    token.type, token.value, scanner.lexpos = "BINDING", binding, token.lexpos + len(text) - len(";")
                else:
                    statement = token.lexpos
            token.end = scanner.lexpos
            yield token
            # The grammar has taken the token, or this line is never reached.
            previous, self._previous, kind = self._previous, token, token.type
            self._count += 1
            if kind == "NAME":
                if previous.type != ".":
                    name.clear()
                name.append(token.value)
            elif kind in _CLOSERS:
                self._open.append(token)
                self._outer_brackets += self._count == 1
            elif kind in _CLOSING:
                self._open.pop()
            elif kind == ";" and len(self._open) == self._outer_brackets:
                self._statement_ends.setdefault(statement, token.end)
            elif kind == "=" and (words := self._words(".".join(name).lower(), token.end, lexer)):
                value, scanner.lexpos = words
                token = SimpleNamespace(type="WORDS", value=value, lexpos=token.end, end=scanner.lexpos)
                yield token
                self._previous = token

    def _begins_statement(self) -> bool:
        return self._previous.type in ("AD", ";", "[") and len(self._open) == self._outer_brackets

    def _words(self, name: str, offset: int, lexer: ModuleType) -> tuple[Expression, int] | None:
        """The value at `offset` and where it ends, if it is bare words and this attribute may have them."""
        text, at_top = self._source.text, len(self._open) == self._outer_brackets
        if at_top:
            self._within_nodes = name == "nodes"
        if self._take_words is None or _NO_WORDS.match(text, offset):  # The usual case, not worth two scans.
            return None
        words: tuple[Expression, int] | None = None
        if lexer.has_path(text, offset) or (at_top and name in self._take_words):
            words = lexer.scan_words(text, offset)
        elif self._within_nodes and name in self._take_words:
            words = lexer.scan_words(text, offset)
            if words and any(isinstance(part, Word) and _ROOT.search(part.value) for part in walk(words[0])):
                return None
        return words

    def _reject(self, token: Any) -> NoReturn:
        raise self._source.error(*(self._unexpected(token) if token else self._unfinished()))

    def _unfinished(self) -> tuple[int, str]:
        if self._open:
            return self._unclosed()
        if not self._count:
            return 0, "the expression is empty"
        return self._previous.end, f"the text ends too soon, after {self._shown(self._previous)}; complete it"

    def _unclosed(self) -> tuple[int, str]:
        bracket = self._open[-1]
        return bracket.lexpos, f'this "{bracket.type}" is never closed; add a "{_CLOSERS[bracket.type]}"'

    def _unexpected(self, token: Any) -> tuple[int, str]:
        previous, shown = self._previous, self._shown(token)
        inside = self._open[-1].type if self._open else None
        if previous.type in _OPERAND_ENDS:
            next_attribute = token.type == "NAME" and _ASSIGNMENT.match(self._source.text, token.end)
            if inside in ("(", "{") and (next_attribute or token.type in (";", *_CLOSING)):
                return self._unclosed()
            if next_attribute and self._goal == "AD":
                return previous.end, f'missing semicolon; add ";" before {shown}'
            if inside == "{" and token.type in ("NAME", "LITERAL"):
                return previous.end, f'missing comma; add "," before {shown}'
        if token.type == "=" and previous.type in _OPERAND_ENDS:
            advice = 'compare with "==", and end each attribute with a semicolon'
        elif token.type == "NAME" and token.value.lower() in _LOGIC:
            advice = f'write "{_LOGIC[token.value.lower()]}"'
        elif token.type == "[" and self._outer_brackets and not self._open:
            advice = "a file holds one description, so list several as Nodes = {[...], [...]};"
        elif previous.type in ("AD", ";") or (previous.type == "[" and self._count == 1):
            advice = "write each attribute as Name = value;"
        elif previous.type == "=" and token.type in (";", "]"):
            advice = 'give a value after "="'
        else:
            advice = "look for a missing operator or semicolon, and put text in double quotes"
        return token.lexpos, f"unexpected {shown}; {advice}"

    def _shown(self, token: Any) -> str:
        return quoted(self._source.text[token.lexpos : token.end].strip().strip('"'))
