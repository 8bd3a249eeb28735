"""How the JSS and its pilots know each other: a pinned certificate one way, a token the other."""

import hashlib
import hmac
from pathlib import Path

from muster.security.self_signed import SelfSigned


class PilotIdentity:
    def __init__(self, folder: Path) -> None:
        certificate = SelfSigned(folder / "pilots.pem", "Muster JSS")
        self._secret = hashlib.sha256(certificate.pem).digest()
        self.fingerprint, self.tls = certificate.fingerprint, certificate.tls

    def token(self, pilot: str) -> str:
        """A token is valid for as long as the JSS has a record of its pilot."""
        return hmac.new(self._secret, pilot.encode(), "sha256").hexdigest()

    def is_valid(self, pilot: str, token: str) -> bool:
        return hmac.compare_digest(self.token(pilot).encode(), token.encode())
