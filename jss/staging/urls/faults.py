"""What can go wrong with a transfer, and whether another attempt may do better."""

import errno
import ftplib
import http.client
import socket
import ssl
from urllib.error import URLError

from muster.errors import describe


class Passing(Exception):
    """Worth another attempt."""


class Lasting(Exception):
    """Another attempt would end the same way."""


# The standard library's clients raise ValueError for addresses and replies that they cannot parse.
ALL = (Passing, Lasting, OSError, EOFError, ValueError, ftplib.Error, http.client.HTTPException)

_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


def may_pass(error: BaseException) -> bool:
    match error:
        case URLError(reason=OSError() as reason):
            return may_pass(reason)
        case ssl.SSLCertVerificationError() | http.client.InvalidURL():
            return False
        case socket.gaierror():
            return error.errno == socket.EAI_AGAIN
        case ConnectionError() | TimeoutError() | ssl.SSLError():
            return True
        case OSError():
            return error.errno in _NO_ROUTE
    return isinstance(error, Passing | EOFError | ftplib.error_temp | http.client.HTTPException)


def cause(error: BaseException) -> str:
    match error:
        case URLError(reason=OSError() as reason):
            return cause(reason)
        case ssl.SSLCertVerificationError():
            text = f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE can name other authorities"
        case EOFError() | http.client.IncompleteRead():
            text = "the connection was cut"
        case OSError():
            text = describe(error)
        case _:
            text = str(error)
    # Part of it is a server's, and it ends up on a terminal.
    return "".join(c if c.isprintable() else " " for c in text.strip()[:500])
