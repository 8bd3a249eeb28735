"""Files of plain ClassAds: each in brackets, or an attribute to a line with blank lines between, as HTCondor prints."""

import re
from collections.abc import Iterator

import jdl
from muster.messages.broker import GLUE_NAMES
from muster_broker.information.glue.elements import host_names, queue_names
from muster_broker.information.glue.records import Flaws, Values

_COMMENT = r"(?:\#|//)[^\n]*+|/\*.*?(?:\*/|\Z)"
_SIGN = re.compile(
    rf""""(?>(?:[^"\\\n]++|\\.)*)"?|'(?>(?:[^'\\\n]++|\\.)*)'?|{_COMMENT}|(^\[|[\[\]])""", re.DOTALL | re.MULTILINE
)
_FILLING = re.compile(rf"(?>(?:[\s{{}},;]++|{_COMMENT})*)", re.DOTALL)
_PARAGRAPH = re.compile(r"(?>(?:^[^\S\n]*+\S.*\n?)+)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^(?=[^\S\n]*+\w++[^\S\n]*+=(?![=?!]))", re.MULTILINE)
_NAMING = re.compile(r"(?:^|;)[^\S\n]*+(Name|GlueCEUniqueID)[^\S\n]*+=", re.MULTILINE | re.IGNORECASE)
_ENDED = re.compile(r";[^\S\n]*+(?:$|\#|//)", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^[^\S\n]*+(?:\#|//).*", re.MULTILINE)
_COUNTS = ("TotalCPUs", "FreeCPUs", "CPUsPerNode", "Memory")


def read(text: str, flaws: Flaws) -> Iterator[tuple[str, str, Values]]:
    """The name, the place and the attributes of each ad."""
    line, counted = 1, 0
    for start, piece in _bracketed(text) if text.startswith("[", _skip(text, 0)) else _paragraphs(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            ad = jdl.parse(piece)
        except jdl.JDLError as error:
            flaws.skip(f"line {line + max(error.line - 1, 0)}", error.message)
            continue
        known = {name: ad.evaluate(name) for name in ad if name.lower().startswith("glue")}
        names = (ad.evaluate(name) for name in ("Name", "GlueCEUniqueID", "CE"))
        if not (name := next((each for each in names if isinstance(each, str) and each), "")):
            flaws.skip(f"line {line}", 'it has no name; add Name = "..."')
        elif wrong := [n for n in _COUNTS if n in ad and isinstance(ad.evaluate(n), str | bool | float | list)]:
            flaws.skip(f"line {line}", f"{wrong[0]} must be a whole number")
        else:
            implied: Values = {glue: ad[ours] for glue, ours in GLUE_NAMES.items() if ours in ad}
            implied |= {"GlueCEStateStatus": "Production", **queue_names(known), **host_names(known)}
            if "TotalCPUs" not in ad and "TotalCPUs" not in implied and "FreeCPUs" in ad:
                implied["TotalCPUs"] = ad["FreeCPUs"]
            yield name, f"line {line}", dict(ad) | {key: value for key, value in implied.items() if key not in ad}


def _skip(text: str, start: int) -> int:
    found = _FILLING.match(text, start)
    return found.end() if found else start


def _bracketed(text: str) -> Iterator[tuple[int, str]]:
    start = _skip(text, 0)
    while start < len(text):
        end = _end(text, start)
        yield start, text[start:end]
        start = _skip(text, end)


def _end(text: str, start: int) -> int:
    """Where an ad closes. One that is left open stops at a line that begins with a bracket where no value is due."""
    depth = 0
    for sign in _SIGN.finditer(text, start):
        at = sign.start()
        if sign[1] == "[":
            before = text[max(at - 200, start) : at].rstrip()
            if at > start and (not depth or (depth == 1 and text[at - 1] == "\n" and before[-1:] not in "={,(?:")):
                return at
            depth += 1
        elif sign[1] and (depth := depth - 1) <= 0:
            return sign.end()
    return len(text)


def _paragraphs(text: str) -> Iterator[tuple[int, str]]:
    names = [name.lower() for name in _NAMING.findall(text)]
    if len(names) == len(set(names)) and _ENDED.search(_COMMENT_LINE.sub("", text)):
        yield 0, text  # One ad, written as a job's description is, in which blank lines mean nothing.
        return
    for found in _PARAGRAPH.finditer(text):
        piece = _COMMENT_LINE.sub("", found[0])
        if piece.strip():
            yield found.start(), piece if _ENDED.search(piece) else _ATTRIBUTE.sub(";", piece).replace(";", "", 1)
