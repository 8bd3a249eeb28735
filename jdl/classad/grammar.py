"""The grammar of the ClassAd language, as rules for PLY, and a parser that follows it.

PLY needs a third of a second to analyse the grammar, so its tables are kept in `grammar.json`.
After a change to the rules, run `python -m jdl.classad.grammar` to write that file again.
"""

import json
import pkgutil
import sys
from collections.abc import Callable
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, Final

from ply import yacc

from jdl.classad import lexer, syntax

TABLES: Final = Path(__file__).with_suffix(".json")

tokens: Final = lexer.tokens
start: Final = "text"
precedence: Final = (
    ("right", "?", ":"),
    ("left", "OR"),
    ("left", "AND"),
    ("left", "|"),
    ("left", "^"),
    ("left", "&"),
    ("left", "EQUALITY"),
    ("left", "ORDER"),
    ("left", "SHIFT"),
    ("left", "+", "-"),
    ("left", "*", "/", "%"),
    ("right", "UNARY"),
    ("left", "ELVIS"),
    ("left", ".", "["),
)

_SCOPES = syntax.OWN_SCOPES | syntax.OTHER_SCOPES


def p_text(p: Any) -> None:
    """text : EXPRESSION expression
    | AD bindings"""
    p[0] = p[2]


def p_bracketed_text(p: Any) -> None:
    """text : AD '[' bindings ']'
    | AD '[' bindings ']' ';'"""
    p[0] = p[3]


def p_nothing(p: Any) -> None:
    """bindings :
    items :"""
    p[0] = []


def p_first(p: Any) -> None:
    """bindings : binding
    some_items : expression"""
    p[0] = [p[1]]


def p_next(p: Any) -> None:
    """bindings : bindings ';' binding
    some_items : some_items ',' expression"""
    p[0] = p[1]
    p[0].append(p[3])


def p_same(p: Any) -> None:
    """bindings : bindings ';'
    items : some_items
    | some_items ','
    binding : BINDING
    expression : LITERAL"""
    p[0] = p[1]


def p_binding(p: Any) -> None:
    """binding : dotted_name '=' expression
    | dotted_name '=' WORDS"""
    p[0] = syntax.Binding(".".join(p[1]), p[3], p.lexpos(1))


def p_name(p: Any) -> None:
    """dotted_name : NAME"""
    p[0] = [p[1]]
    p.set_lexpos(0, p.lexpos(1))


def p_dotted_name(p: Any) -> None:
    """dotted_name : dotted_name '.' NAME"""
    p_next(p)
    p.set_lexpos(0, p.lexpos(1))


def p_conditional(p: Any) -> None:
    """expression : expression '?' expression ':' expression"""
    p[0] = syntax.Conditional(p[1], p[3], p[5])


def p_binary(p: Any) -> None:
    """expression : expression OR expression
    | expression AND expression
    | expression '|' expression
    | expression '^' expression
    | expression '&' expression
    | expression EQUALITY expression
    | expression ORDER expression
    | expression SHIFT expression
    | expression '+' expression
    | expression '-' expression
    | expression '*' expression
    | expression '/' expression
    | expression '%' expression
    | expression ELVIS expression"""
    p[0] = syntax.Binary(p[2], p[1], p[3])


def p_unary(p: Any) -> None:
    """expression : '-' expression %prec UNARY
    | '+' expression %prec UNARY
    | '!' expression %prec UNARY
    | '~' expression %prec UNARY"""
    p[0] = syntax.Unary(p[1], p[2])


def p_select(p: Any) -> None:
    """expression : expression '.' NAME"""
    scope = _scope(p[1])
    p[0] = syntax.Reference(p[3], scope) if scope else syntax.Select(p[1], p[3])


def p_subscript(p: Any) -> None:
    """expression : expression '[' expression ']'"""
    match _scope(p[1]), p[3]:
        case scope, syntax.Literal(str(name)) if scope:
            p[0] = syntax.Reference(name, scope)
        case _:
            p[0] = syntax.Subscript(p[1], p[3])


def p_reference(p: Any) -> None:
    """expression : NAME"""
    p[0] = syntax.Reference(p[1])


def p_absolute_reference(p: Any) -> None:
    """expression : '.' NAME"""
    p[0] = syntax.Reference(p[2], syntax.ABSOLUTE)


def p_call(p: Any) -> None:
    """expression : NAME '(' items ')'"""
    p[0] = syntax.Call(p[1], p[3], p.lexpos(1))


def p_group(p: Any) -> None:
    """expression : '(' expression ')'"""
    p[0] = syntax.Group(p[2])


def p_list(p: Any) -> None:
    """expression : '{' items '}'"""
    p[0] = syntax.List(p[2])


def p_record(p: Any) -> None:
    """expression : '[' bindings ']'"""
    p[0] = syntax.Record.of(p[2])


def p_error(token: Any) -> None:
    raise AssertionError("new_parser gives each parser its own handler")


def _scope(expression: syntax.Expression) -> str:
    """The scope that an expression names when a dot or a subscript follows it, or nothing."""
    if isinstance(expression, syntax.Reference) and not expression.scope:
        return expression.name.lower() if expression.name.lower() in _SCOPES else ""
    return ""


class _Strict:
    """PLY's log, made to fail on any complaint about the grammar."""

    def error(self, message: str, *arguments: object) -> None:
        raise ValueError(message % arguments)

    warning = error


def build_tables() -> str:
    """Analyse the grammar, and give what `grammar.json` should hold: one rule or state a line."""
    parser = yacc.yacc(module=sys.modules[__name__], debug=False, write_tables=False, errorlog=_Strict())
    sections = {
        "rules": [[rule.str, rule.name, rule.len, rule.func] for rule in parser.productions],
        "states": [[parser.action[state], parser.goto[state]] for state in range(len(parser.action))],
    }
    compact = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
    blocks = (f'"{name}": [\n' + ",\n".join(map(compact, rows)) + "\n]" for name, rows in sections.items())
    return "{\n" + ",\n".join(blocks) + "\n}\n"


@cache
def _prototype() -> Any:
    saved = json.loads(pkgutil.get_data(__name__, TABLES.name) or b"")  # A daemon's loader has its own copy.
    table = yacc.LRTable()
    table.lr_productions = [yacc.MiniProduction(*rule, file="", line=0) for rule in saved["rules"]]
    table.lr_action = {state: action for state, (action, _) in enumerate(saved["states"])}
    table.lr_goto = {state: goto for state, (_, goto) in enumerate(saved["states"])}
    table.bind_callables(globals())
    return yacc.LRParser(table, None)


def new_parser(on_error: Callable[[Any], None]) -> Any:
    """A parser of its own for each text: PLY keeps its stacks in the parser object."""
    parser = copy(_prototype())
    parser.errorfunc = on_error
    return parser


if __name__ == "__main__":
    TABLES.write_text(build_tables())
