"""Posting to a URL that a caller chose. The portal stands inside a network, so where it may post is restricted."""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from pathlib import Path

import msgspec

from muster.errors import ConfigError, Refused, Unreachable, describe
from muster.security.public_addresses import Address, is_barred, is_public, unmapped

_TIMEOUT = 10.0


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    sinks: tuple[str, ...] = ("public",)


def permitted(address: Address, sinks: Sequence[str]) -> bool:
    """Each of `sinks` is a network, an address or `public`."""
    if is_barred(address):
        return False
    return any(is_public(address) if each == "public" else unmapped(address) in ip_network(each) for each in sinks)


class Sinks:
    def __init__(self, settings: Path) -> None:
        self._settings = settings

    async def resolve(self, url: str) -> list[str]:
        """The addresses of a sink that may be posted to; else `Refused`."""
        import httpx

        try:
            parsed = httpx.URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 65536:
                raise ValueError(url)
            async with asyncio.timeout(_TIMEOUT):
                found = await asyncio.get_running_loop().getaddrinfo(parsed.raw_host, None, type=socket.SOCK_STREAM)
        except (ValueError, httpx.InvalidURL):
            raise Refused("a sink's Address must be an http or https URL") from None
        except OSError:
            raise Unreachable(f"the host {parsed.host} cannot be found") from None
        sinks = await asyncio.to_thread(self._allowed)
        addresses = [str(each[4][0]) for each in found if permitted(ip_address(each[4][0]), sinks)]
        if not addresses:
            raise Refused(
                f"notices may not be sent to {parsed.host}; the portal's administrator decides where they may"
            )
        return addresses

    async def post(self, url: str, action: str, message: bytes) -> None:
        """Post to the very address that was checked, with no proxy or redirection. The answer's body is not read."""
        import httpx

        addresses, named = await self.resolve(url), httpx.URL(url)
        headers = {
            "Host": named.netloc.decode(),
            "Content-Type": "text/xml; charset=utf-8",
            "SOAPAction": f'"{action}"',
        }
        secure = named.scheme == "https"
        trust = await asyncio.to_thread(httpx.create_ssl_context) if secure else False
        problem, extensions = "", {"sni_hostname": named.raw_host.decode()}
        async with httpx.AsyncClient(verify=trust, trust_env=False, headers=headers, timeout=None) as client:
            for target in (named.copy_with(host=address) for address in addresses[:4]):
                try:
                    async with (
                        asyncio.timeout(_TIMEOUT),
                        client.stream("POST", target, content=message, extensions=extensions) as reply,
                    ):
                        if reply.is_success:
                            return
                        problem = f"it answered HTTP {reply.status_code}"
                except (httpx.HTTPError, OSError) as error:
                    problem = str(error) or "it did not answer"
        raise Unreachable(f"cannot post to {named.host}: {problem}")

    def _allowed(self) -> tuple[str, ...]:
        """Read each time, so that a change holds at once."""
        try:
            sinks = msgspec.toml.decode(self._settings.read_bytes(), type=_Settings).sinks
            for each in set(sinks) - {"public"}:
                ip_network(each)
        except FileNotFoundError:
            return _Settings().sinks
        except OSError as error:
            raise ConfigError(f"the portal cannot read {describe(error)}") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise ConfigError(f"the portal's {self._settings.name} is wrong: {error}") from None
        return sinks
