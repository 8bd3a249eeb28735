"""`Call`: what the handler of a SOAP operation is given."""

from dataclasses import dataclass

from muster.bes.soap import Element
from muster_portal.access.accounts import Account
from muster_portal.bes.activities import Activities
from muster_portal.bes.messages import Message
from muster_portal.bes.notifier import Notifier


@dataclass(frozen=True)
class Call:
    activities: Activities
    notifier: Notifier
    account: Account
    message: Message
    response: Element
    """The element that the handler fills."""
    termination_flag: str
    """`Terminated` or `Cancelled`: editions of the schema differ."""
