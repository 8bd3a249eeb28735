"""What may pass from one VO to another. Both sides apply these rules, so neither relies on the other."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.errors import Refused
from muster.messages.federation import BrokerRecord, Identity


def shown_to(record: BrokerRecord, vo: str) -> BrokerRecord:
    """A broker's record as the brokers of `vo` may have it."""
    if record.vo == vo:
        return record
    resources = {name: replace(each, vos=(vo,)) for name, each in record.resources.items() if vo in each.vos}
    return BrokerRecord(record.name, record.vo, record.version, resources=resources, dismissed=record.dismissed)


def shared_with(records: Iterable[BrokerRecord], owner: str, vo: str) -> set[str]:
    """The resources that the VO `owner` shares with `vo`. Any of its brokers may have read their ads."""
    theirs = (record for record in records if record.vo == owner)
    return {name for record in theirs for name, each in record.resources.items() if vo in each.vos}


def visitor(member: Identity, vo: str) -> Identity:
    """A member for whom a broker of another VO vouches. The name and key are marked, so as to pass for none of ours."""
    if vo not in member.vos:
        raise Refused(f"that is shared with the VO {vo}, and {member.name} is not in it")
    groups = tuple(group for group in member.groups if f"{group}/".startswith(f"/{vo}/"))
    return Identity(f"{vo}:{member.key}", f"{member.name}@{vo}", (vo,), groups)
