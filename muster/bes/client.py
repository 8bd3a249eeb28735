"""A blocking client of any BES endpoint. Each call has its own connection, so threads may share a client."""

import base64
import copy
import ipaddress
import os
import ssl
import uuid
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from muster.bes import soap
from muster.bes.activities import Activity, ActivityStatus, FactoryAttributes, is_true
from muster.bes.soap import Element, Fault, Malformed, add, child, children
from muster.errors import ConfigError, Unreachable
from muster.messages.work import OutputFile

_T = TypeVar("_T")
_File = str | os.PathLike[str] | None
_BATCH_SIZE = 200
MOST_PIECES = 200


class NotConnected(Unreachable):
    """No connection was made, so it is certain that the request had no effect."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class BESClient:
    """A refusal is a `Fault`, and no answer is `Unreachable`. Bulk calls give a result or a `Fault` for each, in order.

    `certificate` and `key` are the client's, in PEM; `ca` is a file or folder of authorities, in place of the system's.
    """

    def __init__(
        self,
        url: str,
        *,
        username: str | None = None,
        password: str | None = None,
        certificate: _File = None,
        key: _File = None,
        ca: _File = None,
        timeout: float = 60,
    ) -> None:
        try:
            parts = urlsplit(url)
            self.host, _ = parts.hostname or "", parts.port  # Reading the port checks it.
            self.host.encode("idna")
        except ValueError:
            raise ConfigError("the endpoint's URL has a malformed host or port") from None
        if parts.username is not None:
            raise ConfigError("give the endpoint's username and password by themselves, and not in its URL")
        if parts.scheme not in ("http", "https") or not self.host or not url.isascii() or len(url.split()) > 1:
            raise ConfigError(f'"{url}" is not the URL of an endpoint; write it as https://HOST:PORT/PATH')
        if parts.scheme == "http" and password and not is_loopback(self.host):
            raise ConfigError(f"the password would travel to {self.host} in the clear; use an https URL")
        if parts.scheme == "http" and (certificate or ca):
            raise ConfigError(f"certificates are of no use with {url}; use an https URL")
        self.url, self._timeout = url, timeout
        self._username, self._password = username, password
        self._tls = _context(certificate, key, ca) if parts.scheme == "https" else None

    def create(self, definition: Element, *, idempotent_id: str | None = None, via: Sequence[str] = ()) -> Activity:
        """With an `idempotent_id`, a URI, this is safe to repeat at an endpoint whose attributes say `idempotent`."""

        def fill(request: Element) -> None:
            document = add(request, "bes:ActivityDocument")
            document.append(copy.deepcopy(definition))
            if idempotent_id:
                add(document, "extensions:IdempotentActivityID", idempotent_id)

        identifier = child(self._call("CreateActivity", fill, via), "ActivityIdentifier")
        if identifier is None or not len(identifier):
            raise Unreachable(f"{self.url} answered without the identifier of the activity")
        return Activity.of(identifier)

    def statuses(self, activities: Sequence[Activity]) -> list[ActivityStatus | Fault]:
        return self._bulk("GetActivityStatuses", activities, "ActivityStatus", ActivityStatus.of)

    def terminate(self, activities: Sequence[Activity]) -> list[bool | Fault]:
        """False means that the activity has not ended yet, or had ended before."""
        return self._bulk(
            "TerminateActivities", activities, "", lambda each: is_true(child(each, "Terminated", "Cancelled"))
        )

    def documents(self, activities: Sequence[Activity]) -> list[Element | Fault]:
        """The `jsdl:JobDefinition` of each."""
        return self._bulk("GetActivityDocuments", activities, "JobDefinition", _definition)

    def attributes(self, *, activities: bool = False, resources: bool = True) -> FactoryAttributes:
        def fill(request: Element) -> None:
            wanted = add(request, "hpcp:BasicFilter")
            add(wanted, "hpcp:ActivityReferences", str(activities).lower())
            add(wanted, "hpcp:ContainedResources", str(resources).lower())

        try:
            response = self._call("GetFactoryAttributesDocument", fill)
        except soap.CredentialsRefused:
            raise
        except Fault:  # The filter is the HPC Basic Profile's, which an endpoint need not know.
            response = self._call("GetFactoryAttributesDocument", lambda request: None)
        return FactoryAttributes.of(response)

    def outputs(self, activity: Activity) -> list[OutputFile]:
        """The manifest of an activity that has ended, at an endpoint whose attributes say `keeps_outputs`."""
        try:
            return msgspec.json.decode(b"".join(self._pieces("ListOutputs", activity.add_to)), type=list[OutputFile])
        except msgspec.DecodeError as error:
            raise Fault(f"{self.url} gave a list of outputs that makes no sense: {error}") from None

    def read_outputs(self, activity: Activity, places: Sequence[tuple[str, int]]) -> list[bytes]:
        """A chunk from each key and offset; or from as many of the first as fit in one answer."""

        def fill(request: Element) -> None:
            activity.add_to(request)
            for key, offset in places:
                add(request, "m:Piece", key=key, offset=str(offset))

        return self._pieces("ReadOutputs", fill)

    def _pieces(self, operation: str, fill: Callable[[Element], None]) -> list[bytes]:
        pieces = children(self._call(operation, fill, prefix="m"), "Piece")
        try:
            return [base64.b64decode(each.text or "") for each in pieces]
        except ValueError:
            raise Fault(f"{self.url} sent a piece of a file that is not in base 64") from None

    def _bulk(
        self, operation: str, activities: Sequence[Activity], content: str, read: Callable[[Element], _T]
    ) -> list[_T | Fault]:
        """An answer that has its `content` stands, even beside a fault: that is how some say why an activity failed."""
        if len(activities) > _BATCH_SIZE:
            batches = (activities[start : start + _BATCH_SIZE] for start in range(0, len(activities), _BATCH_SIZE))
            return [each for batch in batches for each in self._bulk(operation, batch, content, read)]

        def fill(request: Element) -> None:
            for activity in activities:
                activity.add_to(request)

        def result(response: Element | None) -> _T | Fault:
            if response is None:
                return soap.TransientFault(f"{self.url} left this activity out of its answer")
            if (fault := child(response, "Fault")) is not None and child(response, content) is None:
                return soap.read_fault(fault)
            try:
                return read(response)
            except Malformed as error:
                return soap.TransientFault(f"{self.url} gave an answer that makes no sense: {error}")

        try:
            responses = children(self._call(operation, fill), "Response") if activities else []
        except soap.UnknownActivity as fault:  # Some refuse the whole request for the sake of one.
            if len(activities) == 1:
                return [fault]
            return [self._bulk(operation, [each], content, read)[0] for each in activities]
        return [result(response) for response in _in_order(responses, activities)]

    def _call(
        self, operation: str, fill: Callable[[Element], None], via: Sequence[str] = (), prefix: str = "bes"
    ) -> Element:
        action = f"{soap.NAMESPACES[prefix]}/{'Outputs' if prefix == 'm' else 'BESFactory'}PortType/{operation}"
        root, header, body = soap.envelope({name: soap.NAMESPACES[name] for name in ("soap", "wsa", "bes")})
        add(header, "wsa:To", self.url)
        add(header, "wsa:Action", action)
        add(header, "wsa:MessageID", uuid.uuid4().urn)
        try:
            if self._username:
                token = add(add(header, "wsse:Security"), "wsse:UsernameToken")
                add(token, "wsse:Username", self._username)
                add(token, "wsse:Password", self._password or "", Type=soap.PASSWORD_TEXT)
            if via:
                soap.add_via(header, via)
            fill(add(body, f"{prefix}:{operation}"))
        except ValueError:
            raise ConfigError("a username, a password or an id holds a control character, which XML cannot") from None
        status, reply = self._post(action, soap.serialised(root))
        try:
            _, response = soap.open_envelope(reply)
        except Malformed as error:
            if status in (401, 403):
                raise soap.CredentialsRefused(f"{self.url} does not accept these credentials (HTTP {status})") from None
            if 300 <= status < 500 and status not in (408, 429):
                raise Fault(f"{self.url} answered HTTP {status}, and not in SOAP; check the URL") from None
            raise Unreachable(f"{self.url} answered HTTP {status}, but {error}") from None
        if soap.local_name(response) == "Fault":
            raise soap.read_fault(response)
        return response

    def _post(self, action: str, message: bytes) -> tuple[int, bytes]:
        """Through a bare transport, which unlike httpx's client logs no URL, and follows no redirection or proxy."""
        import httpx

        headers = {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action}"'}
        limits = {"timeout": httpx.Timeout(self._timeout).as_dict()}
        try:
            request = httpx.Request("POST", self.url, headers=headers, content=message, extensions=limits)
            with httpx.HTTPTransport(verify=self._tls or False, trust_env=False) as transport:
                reply, body = transport.handle_request(request), bytearray()
                for chunk in reply.iter_raw():
                    body += chunk
                    if len(body) > soap.LARGEST_MESSAGE:
                        break
                return reply.status_code, bytes(body)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, UnicodeError) as error:
            raise NotConnected(_why_not_connected(self.url, error)) from None
        except (httpx.HTTPError, OSError) as error:
            raise Unreachable(f"{self.url} did not answer: {error}") from None


def _why_not_connected(url: str, error: BaseException) -> str:
    while not isinstance(error, OSError) and error.__context__:  # httpx wraps the socket's error twice.
        error = error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{url} is not trusted: {error.verify_message}; name its authority's certificate as `ca`"
    return f"cannot reach {url}: {getattr(error, 'strerror', None) or error}"


def _context(certificate: _File, key: _File, ca: _File) -> ssl.SSLContext:
    file = ca
    try:
        folder = ca is not None and os.path.isdir(ca)
        context = ssl.create_default_context(cafile=None if folder else ca or None, capath=ca if folder else None)
        if file := certificate:
            context.load_cert_chain(file, key or None, password="")
    except OSError as error:
        raise ConfigError(f"cannot use {file}: {error.strerror}; it takes PEM files, with no passphrase") from None
    return context


def _in_order(responses: list[Element], activities: Sequence[Activity]) -> list[Element | None]:
    """Match responses by the identifiers that they echo; or by place, if the endpoint has rewritten them all."""
    echoes = ((child(each, "ActivityIdentifier"), each) for each in responses)
    by_key = {Activity.of(echo).key: each for echo, each in echoes if echo is not None}
    found = [by_key.get(activity.key) for activity in activities]
    by_place = len(by_key) < len(responses) or all(each is None for each in found)
    return [*responses] if by_place and len(responses) == len(activities) else found


def _definition(response: Element) -> Element:
    found = [each for each in response.iter() if soap.local_name(each) == "JobDefinition"]
    if not found:
        raise Malformed("it has no JobDefinition")
    definition = copy.deepcopy(found[-1])
    definition.tag, definition.tail = soap.tag("jsdl:JobDefinition"), None
    return definition
