"""Reads a source's answer (LDIF, XML or ClassAds) into resources."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Final

import jdl
from jdl.classad.parser import MAX_AD_CHARACTERS
from jdl.errors import quoted
from jdl.text import decode, plain_lines
from muster.messages.sources import BadRecord
from muster_broker.information import member_view
from muster_broker.information.announcements import Resource
from muster_broker.information.glue import classads, entities, glue1, glue2, ldif
from muster_broker.information.glue.records import Flaws, Record, Values

MAX_ADS: Final = 100_000
MAX_NAME: Final = 500

_LDIF = re.compile(r"^[ \t]*+(?:dn::?|(?:version|search): *\d++\s*$)", re.IGNORECASE | re.MULTILINE)
_Ads = Iterable[tuple[str, str, Values]]


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    resources: Mapping[str, Resource] = field(default_factory=dict)
    flaws: tuple[BadRecord, ...] = ()


def read(data: bytes, source: str) -> Reading:
    """Raises `JDLError` if the answer as a whole makes no sense."""
    flaws, text = Flaws(), plain_lines(decode(data))
    if text.lstrip().startswith("<"):
        from muster_broker.information.glue import xml

        return _collect(_join(*xml.read(text.lstrip().encode(errors="replace"), source), flaws), flaws, source)
    if _LDIF.search(text):
        return read_records(list(ldif.read(text, flaws)), source, flaws)
    reading = _collect(classads.read(text, flaws), flaws, source)
    if flaws and not reading.resources:
        raise jdl.JDLError(
            f"it is not LDIF or XML, and holds no good ClassAd: {flaws[0].where}: {flaws[0].why}", source
        )
    return reading


def read_records(records: list[Record], source: str, flaws: Flaws) -> Reading:
    return _collect(_join(records, entities.from_ldap(records), flaws), flaws, source)


def _join(records: list[Record], found: Iterable[entities.Entity], flaws: Flaws) -> _Ads:
    """A BDII may describe an element in both versions. That is no fault, and GLUE 1.3 is taken."""
    old = {element.name: element for element in glue1.join(records, flaws)}
    new = (element for element in glue2.join(found, flaws) if element.name not in old)
    return ((element.name, element.where, element.ad()) for element in chain(old.values(), new))


def _collect(ads: _Ads, flaws: Flaws, source: str) -> Reading:
    resources: dict[str, Resource] = {}
    for name, where, values in ads:
        if len(resources) == MAX_ADS:
            raise jdl.JDLError(f"a source may have {MAX_ADS:,} ads; split it, or narrow its search", source)
        if len(name) > MAX_NAME or not name.isprintable():
            flaws.skip(where, f"its name {quoted(name)} must be one line of at most {MAX_NAME} characters")
        elif name in resources:
            flaws.skip(where, f"an earlier record has the name {quoted(name)} too")
        else:
            ours = {"Name": name, "CE": name, "Usable": False, "Stale": False}
            ad = jdl.ClassAd.from_values(ours).with_values(values).with_values(ours)
            if len(text := str(ad)) > MAX_AD_CHARACTERS - 100:
                flaws.skip(where, f"its ad would have over {MAX_AD_CHARACTERS:,} characters")
            else:
                resources[name] = member_view.published(name, text, ad)
    return Reading(dict(sorted(resources.items())), tuple(flaws))
