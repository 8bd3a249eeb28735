"""Warning of output that is about to be removed."""

import sys
from typing import TYPE_CHECKING

from muster.cli.printing import warn
from muster.clock import local_iso
from muster.messages.retention import Expiring, Warned

if TYPE_CHECKING:
    from muster.client.client import Client
    from muster.client.direct import DirectClient


def warn_of_expiry(client: "Client | DirectClient", fetch_command: str = "muster output") -> str:
    """Returns the warning, if there was one.

    The grace period begins only if the warning reaches a terminal, since a script's output may go unread.
    """
    if not (expiring := client.ask(Expiring())):
        return ""
    listed = ", ".join(expiring.ids) + (", ..." if expiring.count > len(expiring.ids) else "")
    warning = (
        f"{expiring.count:,} old job(s) will be removed, from {local_iso(expiring.earliest)} on, with output that"
        f" was never fetched: {listed}. `{fetch_command} ID` fetches it"
    )
    warn(warning)
    if sys.stderr.isatty():
        client.ask(Warned(expiring.mark))
    return warning
