"""Credentials, and the sessions that hand them to a service."""

from typing import ClassVar

from muster.saga.attributes import Attributes
from muster.saga.exceptions import BadParameter, DoesNotExist


class Context(Attributes):
    """One credential. A BES endpoint takes `UserPass` and `X509`; the agent has logins of its own, and needs none."""

    _declared: ClassVar = {
        **dict.fromkeys(("Type", "Server", "Token", "CertRepository"), str),
        **dict.fromkeys(("UserProxy", "UserCert", "UserKey", "UserID", "UserPass", "UserVO"), str),
    }

    def __init__(self, ctype: str) -> None:
        super().__init__()
        self.set_attribute("Type", ctype)

    def __repr__(self) -> str:
        return f"Context({self.type!r})"


class Session:
    def __init__(self, default: bool = True) -> None:
        """There are no default credentials, so `default` changes nothing."""
        self.contexts: list[Context] = []

    def add_context(self, ctx: Context) -> None:
        if not isinstance(ctx, Context):
            raise BadParameter(f"a session holds Contexts, not a {type(ctx).__name__}")
        self.contexts.append(ctx)

    def remove_context(self, ctx: Context) -> None:
        if ctx not in self.contexts:
            raise DoesNotExist(f"{ctx!r} is not in this session")
        self.contexts.remove(ctx)

    def list_contexts(self) -> list[Context]:
        return list(self.contexts)
