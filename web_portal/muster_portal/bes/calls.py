"""What an operation is given."""

from dataclasses import dataclass

from muster.bes.soap import Element
from muster_portal.access.accounts import Account
from muster_portal.bes.activities import Activities
from muster_portal.bes.messages import Message
from muster_portal.bes.notices import Courier


@dataclass(frozen=True)
class Call:
    activities: Activities
    courier: Courier
    account: Account
    message: Message
    response: Element
    """For the operation to fill."""
    termination_flag: str
    """`Terminated` or `Cancelled`: editions of the schema differ."""
