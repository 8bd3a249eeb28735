"""A caller's JSDL, made ready to submit. BES has no warnings, so what would not be honoured is refused by name."""

import copy
import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from lxml import etree

from muster.bes.soap import Element, child, children, descendant, local_name, text_of
from muster.errors import InvalidJob
from muster_portal import submission
from muster_portal.bes.messages import invalid, unsupported

_UNSUPPORTED = re.compile(
    r': (?:unknown element "(\S+)" in \S+ has no effect'
    r"|(.+?) is not (?:honoured|supported) by this version"
    r'|the job cannot run with .*: "(\S+)" URLs are not supported)'
)


@dataclass(frozen=True)
class Definition:
    text: str
    """The JSDL to submit."""
    document: bytes
    """The JSDL to store: as it came, but without its credentials."""
    umask: int | None


def prepare(sent: Element, user: str) -> Definition:
    kept, submitted = copy.deepcopy(sent), copy.deepcopy(sent)
    for staging in _stagings(kept):
        for credential in children(staging, "Credential"):
            staging.remove(credential)
    for staging in _stagings(submitted):
        _move_credential(staging)
    application = descendant(submitted, "HPCProfileApplication", "POSIXApplication")
    if application is not None and text_of(name := child(application, "UserName")) == user and name is not None:
        application.remove(name)  # It asks for what happens anyway.
    umask = _take_umask(submitted)
    text = etree.tostring(submitted, encoding="unicode", with_tail=False)
    _check(text)
    return Definition(text, etree.tostring(kept, with_tail=False), umask)


def _take_umask(definition: Element) -> int | None:
    if (stated := child(definition, "Umask")) is None:
        return None
    if not re.fullmatch("0?[0-7]{1,3}", text := text_of(stated)):
        raise invalid("Umask must be an octal number, such as 077", "Umask")
    definition.remove(stated)
    return int(text, 8)


def _stagings(definition: Element) -> list[Element]:
    return children(child(definition, "JobDescription"), "DataStaging")


def _move_credential(staging: Element) -> None:
    """Move a login from the HPC File Staging Profile's element into the URLs, where transfers look for it."""
    if (credential := child(staging, "Credential")) is None:
        return
    if (token := child(credential, "UsernameToken")) is None:
        kind = local_name(credential[0]) if len(credential) else "Credential"
        raise unsupported(f"{kind} is not supported for staging; give a UsernameToken", kind)
    parts = (child(token, "Username"), child(token, "Password"))
    login = ":".join(quote(part.text or "", safe="") for part in parts if part is not None)
    for uri in (uri for end in children(staging, "Source", "Target") for uri in children(end, "URI")):
        try:
            url = urlsplit(text_of(uri))
        except ValueError:
            continue  # The reader says where it is.
        if url.hostname:
            uri.text = url._replace(netloc=f"{login}@{url.netloc.rpartition('@')[2]}").geturl()
    staging.remove(credential)


def _check(text: str) -> None:
    try:
        remarks = submission.check(text).warnings
    except InvalidJob as error:
        if not _UNSUPPORTED.search(str(error)):
            raise invalid(str(error), "JobDefinition") from None
        remarks = (str(error),)
    found = {remark: match[match.lastindex or 0] for remark in remarks if (match := _UNSUPPORTED.search(remark))}
    if found:
        raise unsupported("\n".join(found), *dict.fromkeys(found.values()))
