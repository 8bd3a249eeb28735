"""A script's text. It is a program, so it keeps every byte but those that an editor put around its lines."""

import codecs
import re

from jdl import text

_ESCAPE = 0x10FF00
_UNSAFE = re.compile("[\udc80-\udcff\U0010ff80-\U0010ffff]")


def decode(data: bytes) -> str:
    if b"\0" in data[:4]:
        return text.decode(data)
    return encode(data.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape"))


def encode(original: str) -> str:
    """Bytes that are not UTF-8 become the characters of private use that a pilot turns back into them."""

    def spelt(found: re.Match[str]) -> str:
        return "".join(chr(_ESCAPE + byte) for byte in found[0].encode(errors="surrogateescape"))

    return _UNSAFE.sub(spelt, original)


def with_unix_lines(script: str) -> str:
    """A lone carriage return is data, as in a command that removes them, unless the file has no other line end."""
    script = script.lstrip("\ufeff").removesuffix("\x1a")
    return script.replace("\r\n", "\n") if "\n" in script else script.replace("\r", "\n")
