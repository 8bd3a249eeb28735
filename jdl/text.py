"""Bytes as text, whichever editor or system saved them."""

import codecs
import math
import re
from contextlib import suppress

_XML_ENCODING = re.compile(rb"""\s*<\?xml\s[^<>]{0,100}?encoding\s*=\s*["']([\w.:-]{1,40})["']""")


def decode(data: bytes) -> str:
    """Reads UTF-8, UTF-16, Latin-1 or what an XML declaration names, without a byte order mark. It never fails."""
    data = data.removeprefix(codecs.BOM_UTF8)
    is_wide = b"\0" in data[:4]  # Our files begin in ASCII, which wide encodings pad with zeros.
    if not is_wide:
        with suppress(UnicodeError):
            return data.decode(_declared_encoding(data) or "utf-8")
    from charset_normalizer import from_bytes  # Slow to import, and UTF-8 does without it.

    # With no byte order mark there is one candidate: among several, short files are often misjudged.
    # Windows-1252 is Latin-1 but for a few characters, among them the curly quotes that errors must name.
    unmarked = ("utf_16_le" if data[0] else "utf_16_be") if is_wide else "cp1252"
    best = from_bytes(data, cp_isolation=["utf_32", "utf_16", unmarked], threshold=math.inf).best()
    return data.decode("latin-1") if best is None else str(best)


def plain_lines(text: str) -> str:
    """The text with Unix line ends, and without a byte order mark or the end-of-file mark of DOS."""
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


def _declared_encoding(data: bytes) -> str | None:
    """The encoding that an XML declaration names, unless the declaration is not written in it."""
    if declared := _XML_ENCODING.match(data):
        with suppress(LookupError, UnicodeError):
            if declared[0].decode(name := declared[1].decode()) == declared[0].decode("latin-1"):
                return name
    return None
