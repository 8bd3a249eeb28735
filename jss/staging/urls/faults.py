"""What can go wrong with a transfer, and whether a retry may do better."""

import errno
import ftplib
import socket
import ssl

from muster.errors import MusterError, describe


class TransientError(Exception):
    """Worth a retry."""


class PermanentError(Exception):
    """A retry would end the same way."""


class Outage(MusterError):
    """The retries are spent, but a later try may do better."""


# The standard library's clients raise ValueError for addresses and replies that they cannot parse.
ALL = (TransientError, PermanentError, OSError, EOFError, ValueError, ftplib.Error)

_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


def is_transient(error: BaseException) -> bool:
    match error:
        case ssl.SSLCertVerificationError():
            return False
        case socket.gaierror():
            return error.errno == socket.EAI_AGAIN
        case ConnectionError() | TimeoutError() | ssl.SSLError():
            return True
        case OSError():
            return error.errno in _NO_ROUTE
    return isinstance(error, TransientError | EOFError | ftplib.error_temp)


def cause(error: BaseException) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            text = f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE can name other authorities"
        case EOFError():
            text = "the connection was cut"
        case OSError():
            text = describe(error)
        case _:
            text = str(error)
    # The text may quote a server, and ends up on a terminal.
    return "".join(c if c.isprintable() else " " for c in text.strip()[:500])
