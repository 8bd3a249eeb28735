"""Parses XML into nodes that have local names, a place in the text, and a mark of whether they were read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Final

from lxml import etree

from jdl.errors import JDLError, Source, quoted
from jdl.jsdl.names import XML_SPACE

MAX_CHARACTERS: Final = 2**22
MAX_ELEMENTS: Final = 200_000
MAX_DEPTH: Final = 100
MAX_ATTRIBUTES: Final = 100

# lxml knows an element's line but not its column. With no DTD, the nth start tag is the nth element.
_MARKUP = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)|(<!DOCTYPE)|(<[^/!])", re.DOTALL)
_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*\?>", re.IGNORECASE)
_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")
_LAYOUT = " \t\n"


@dataclass(slots=True, eq=False)
class Node:
    """An element or an attribute. Asking for one marks it as read."""

    name: str
    namespace: str
    raw: str
    source: Source
    offset: int
    verbatim: bool = False
    children: list["Node"] = field(default_factory=list)
    attributes: dict[str, "Node"] = field(default_factory=dict)
    read: bool = False
    asked: set[str] = field(default_factory=set)
    """The names that were looked for in it, among which a misspelt one finds its correction."""

    def all(self, *names: str) -> list["Node"]:
        self.asked.update(names)
        wanted = [name.lower() for name in names]
        found = [child for child in self.children if child.name.lower() in wanted]
        for child in found:
            child.read = True
        return found

    def one(self, *names: str) -> "Node | None":
        if not (found := self.all(*names)):
            return None
        first = found[0]
        for other in found[1:]:
            if first.children or other.children or first.attributes or other.attributes or first.text != other.text:
                line = self.source.position(first.offset)[0]
                raise other.error(f"{other.name} repeats the {first.name} on line {line}; keep one of the two")
        return first

    def part(self, *names: str) -> "Node":
        """A child that only holds others. If it is absent, an empty one."""
        return self.one(*names) or Node(names[0], "", "", self.source, self.offset)

    def stated(self, *names: str) -> "Node | None":
        """A child that has text."""
        child = self.one(*names)
        return child if child and child.text else None

    def attribute(self, name: str) -> "Node | None":
        self.asked.add(name)
        if found := self.attributes.get(name.lower()):
            found.read = True
        return found

    def needed_attribute(self, name: str) -> "Node":
        if found := self.attribute(name):
            return found
        raise self.error(f'{self.name} lacks an attribute; add {name}="..."')

    def flag(self, name: str) -> bool:
        found = self.attribute(name)
        return found is not None and found.boolean()

    def descendants(self) -> Iterator["Node"]:
        """The element and those within it, in reading order."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(reversed(node.children))

    @property
    def text(self) -> str:
        return self.raw if self.verbatim else self.raw.strip()

    @property
    def word(self) -> str:
        """Text in which blanks count. Those at its ends are only layout if they break the line."""
        inner = self.raw.strip(_LAYOUT)
        return inner if self.raw.count("\n") > inner.count("\n") and not self.verbatim else self.raw

    def boolean(self) -> bool:
        return self.choice("true", "false", "1", "0") in ("true", "1")

    def choice(self, *words: str) -> str:
        for word in words:
            if word.lower() == self.raw.strip().lower():
                return word
        raise self.error(f"{self.name} cannot be {quoted(self.text)}; use one of: {', '.join(words)}")

    def number(self) -> Decimal:
        if not _NUMBER.fullmatch(self.raw.strip()):
            raise self.error(f"{self.name} must be a number, not {quoted(self.text)}")
        return Decimal(self.raw.strip())

    def integer(self) -> int:
        if (number := self.number()) != int(number) or abs(number) >= 2**63:
            raise self.error(f"{self.name} must be a whole number of at most 63 bits, not {quoted(self.text)}")
        return int(number)

    def error(self, message: str) -> JDLError:
        return self.source.error(self.offset, message)

    def refusal(self, what: str, advice: str) -> JDLError:
        return self.error(f"{what} is not supported by this version of Muster; {advice}")


def parse(source: Source) -> Node:
    if len(source.text) > MAX_CHARACTERS:
        raise source.error(0, f"the text is too long: a JSDL document may have {MAX_CHARACTERS:,} characters")
    if unfit := _UNFIT.search(source.text):
        raise source.error(unfit.start(), f"XML cannot hold the character {quoted(unfit[0])}; remove it")
    starts = []
    for markup in _MARKUP.finditer(source.text):
        if markup[1]:
            raise source.error(markup.start(), "a DOCTYPE is not allowed; remove it, and write out its entities")
        if markup[2]:
            starts.append(markup.start())
        if len(starts) > MAX_ELEMENTS:
            raise source.error(markup.start(), f"a JSDL document may have {MAX_ELEMENTS:,} elements; split it")
    # The text is decoded already, so whatever encoding it declares is untrue by now.
    text = _DECLARATION.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), source.text)
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        raise _malformed(error, source) from None
    return _convert(root, source, iter(starts), verbatim=False, depth=1)


def _malformed(error: etree.XMLSyntaxError, source: Source) -> JDLError:
    line, column = (max(number or 1, 1) for number in error.position)
    fault = re.sub(r"\s*, line \d+, column \d+$", "", str(error.msg)).partition("\n")[0][:200]
    written = "".join(source.text.split("\n")[line - 1 : line])
    if re.search("=\\s*[\u2018-\u201f]|[\u2018-\u201f]\\s*/?>", written):
        fault += '; replace the curly quotes on this line with "'
    elif "EntityRef" in fault:
        fault += '; write "&" as &amp;'
    return JDLError(f"this is not well-formed XML: {fault}", source.file, line, column)


def _convert(element: etree._Element, source: Source, starts: Iterator[int], verbatim: bool, depth: int) -> Node:
    def node(tag: str, text: str) -> Node:
        namespace, _, name = tag.rpartition("}")
        return Node(name, namespace[1:], text, source, offset, verbatim)

    offset = next(starts)
    if depth > MAX_DEPTH:
        raise source.error(offset, f"this element is nested more than {MAX_DEPTH} deep")
    if len(element.attrib) > MAX_ATTRIBUTES:
        raise source.error(offset, f"an element may have {MAX_ATTRIBUTES} attributes; remove some")
    verbatim = element.get(XML_SPACE, "preserve" if verbatim else "") == "preserve"
    result = node(element.tag, "".join([element.text or "", *(child.tail or "" for child in element)]))
    attributes = (node(str(tag), str(text)) for tag, text in element.items() if tag != XML_SPACE)
    result.attributes = {attribute.name.lower(): attribute for attribute in attributes}
    result.children = [_convert(child, source, starts, verbatim, depth + 1) for child in element]
    return result
