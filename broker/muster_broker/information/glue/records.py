"""Published records before they are joined, and the types of their values."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final

from jdl.errors import quoted
from muster.messages.sources import BadRecord

Values = dict[str, Any]
"""The attributes of an ad or of a part of one, as `ClassAd.from_values` takes them."""

NAME: Final = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,199}")
_PLACEHOLDERS = frozenset({"undefinedvalue", "undefined", "unavailable", "unknown", "unset", "none", "n/a"})
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# Both versions of GLUE name their attributes regularly, so the end of a name gives its type.
_KINDS = {
    "list": r"rule|runtimeenvironment|capability|otherinfo|foreignkey|chunkkey|trustedca|supportedprofile|networkinfo"
    r"|interface(version|extension)|glue2.*(tag|jobdescription|statusinfo|wsdl|semantics)|glueclusterservice",
    "truth": r"boundip|preemption|connectivity(in|out)|virtualmachine|homogene(ous|ity)|managerreservation"
    r"|bulksubmission|area(shared|guaranteed)",
    "number": r"cpus|jobs|slots|slotsperjob|(response|waiting|wall|wallclock|cpu)time|(ram|virtual|memory|smp)size"
    r"|si00|sf00|clockspeed|priority|gatekeeperport|seport|instances|scalingfactor|benchmarkvalue|streams|diskspace"
    r"|(max|guaranteed)(main|virtual)?memory|(area|cache)(total|free)|size(total|free)|(on|near)linesize"
    r"|(available|used)space|bindweight|version(major|minor)",
}
_ENDINGS = {kind: re.compile(f"(?:{endings})$") for kind, endings in _KINDS.items()}


class InvalidRecord(Exception):
    """Why a record cannot be used."""


@dataclass(slots=True, eq=False)
class Record:
    where: str
    path: list[tuple[str, str]] = field(default_factory=list)
    """Its distinguished name, itself first, with the attributes' names in lower case."""
    texts: dict[str, list[str]] = field(default_factory=dict)
    """By the attribute's name in lower case."""
    spellings: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, text: str) -> None:
        key = name.lower()
        self.spellings.setdefault(key, name)
        self.texts.setdefault(key, []).append(text.strip())

    def all(self, name: str) -> list[str]:
        return sorted(set(filter(None, self.texts.get(name.lower(), ()))))

    def one(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def above(self, name: str) -> str:
        """What its distinguished name says of an ancestor."""
        return next((value for key, value in self.path[1:] if key == name.lower()), "")

    def typed(self) -> Values:
        """Its GLUE attributes that have values. LDAP keeps no order, so neither do these."""
        values = {}
        for key in self.texts:
            if key.startswith("glue") and NAME.fullmatch(name := self.spellings[key]) and (texts := self.all(key)):
                value = _value(name, texts)
                if value is not None:
                    values[name] = value
        return values


class Flaws(list[BadRecord]):
    def skip(self, where: str, why: str) -> None:
        self.append(BadRecord(where, why))

    def note(self, where: str, why: str) -> None:
        self.append(BadRecord(where, why, skipped=False))

    def typed(self, record: Record) -> Values | None:
        try:
            return record.typed()
        except InvalidRecord as error:
            self.skip(record.where, str(error))
            return None


def in_order(values: Values) -> Values:
    return dict(sorted(values.items(), key=lambda item: item[0].lower()))


def lowered(values: Values) -> Values:
    return {name.lower(): value for name, value in values.items()}


def without(values: Values, prefixes: Iterable[str]) -> Values:
    unwanted = tuple(prefix.lower() for prefix in prefixes)
    return {name: value for name, value in values.items() if not name.lower().startswith(unwanted)}


def number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    value = int(text) if text.lstrip("+-").isdigit() else float(text)
    return int(value) if value == math.floor(value) and abs(value) < 2**63 else float(value)


@lru_cache(maxsize=4096)
def _kind(name: str) -> str:
    return next((kind for kind, ending in _ENDINGS.items() if ending.search(name.lower())), "text")


def _value(name: str, texts: list[str]) -> object:
    kind = _kind(name)
    if any("\0" in text for text in texts):
        raise InvalidRecord(f"{name} holds binary data")
    if kind == "list" or (kind == "text" and len(texts) > 1):
        return texts
    if kind == "text":
        return texts[0]
    if len(texts) > 1:
        raise InvalidRecord(f"{name} has several values, {quoted(texts[0])} and {quoted(texts[1])}")
    if texts[0].lower() in _PLACEHOLDERS:
        return None
    if (value := _TRUTHS.get(texts[0].lower()) if kind == "truth" else number(texts[0])) is None:
        expected = "TRUE or FALSE" if kind == "truth" else "a number"
        raise InvalidRecord(f"{name} must be {expected}, not {quoted(texts[0])}")
    return value
