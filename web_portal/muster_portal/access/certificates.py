"""X.509 certificates: the account of a client's certificate, and the host names in the server's."""

import re
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from muster.errors import ConfigError
from muster_portal.access.accounts import Account

_OTHER_NAMES = {"emailAddress": x509.NameOID.EMAIL_ADDRESS, "serialNumber": x509.NameOID.SERIAL_NUMBER}


def load(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise ConfigError(f"{path}: this is not a certificate in PEM form") from None


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(SHA256()).hex()


def subject(text: str) -> str:
    """A subject in the form of RFC 4514, from that form or from the grid's `/O=Lab/CN=Ada`."""
    written = text
    if text.startswith("/"):
        parts = re.split(r"/(?=[A-Za-z]+=)", text)[1:]
        written = ",".join(re.sub(r'([,+"\\<>;])', r"\\\1", part) for part in reversed(parts))
    try:
        if name := x509.Name.from_rfc4514_string(written, _OTHER_NAMES).rfc4514_string():
            return name
    except ValueError:
        pass
    raise ConfigError(f'"{text}" is not an X.509 subject; write it as "CN=Ada,O=Lab" or "/O=Lab/CN=Ada"')


def account_of(pem: str, accounts: Iterable[Account]) -> Account | None:
    """An account that is tied to this very certificate comes before one that is tied to its subject."""
    certificate, known = x509.load_pem_x509_certificate(pem.encode()), list(accounts)
    digest, name = fingerprint(certificate), certificate.subject.rfc4514_string()
    found = [each for each in known if digest in each.fingerprints] or [each for each in known if name in each.subjects]
    return found[0] if found else None


def host_names(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return [str(each.value) for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]
