"""What a match depends on, beyond the job and the resources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from muster.config.broker import Link
from muster.messages.data import Replica


@dataclass(frozen=True)
class Surroundings:
    links: Sequence[Link] = ()
    """Where several join the same two, the last counts."""
    replicas: Mapping[str, Sequence[Replica]] = field(default_factory=dict)
    stores: Mapping[str, str] = field(default_factory=dict)
