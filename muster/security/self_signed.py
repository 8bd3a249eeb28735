"""A certificate that no authority has signed. Its peers are told its fingerprint instead."""

import datetime
import hashlib
import ssl
from pathlib import Path

from muster.files.atomic import write_once


class SelfSigned:
    def __init__(self, path: Path, name: str) -> None:
        """The file holds the key and the certificate, and is made if it is absent."""
        self.pem = path.read_bytes() if path.exists() else write_once(path, _new_certificate(name))
        certificate = self.pem.decode()[self.pem.index(b"-----BEGIN CERTIFICATE") :]
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(path)


def job_key() -> str:
    """A key and its certificate, which the pilots of one job all have, and alone trust."""
    return _new_certificate("muster job").decode()


def _new_certificate(common_name: str) -> bytes:
    """A private key and a self-signed certificate, in that order."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=365)  # A node's clock may be behind.
    until = since + datetime.timedelta(days=36500)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), since, until)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + builder.sign(key, hashes.SHA256()).public_bytes(pem)
