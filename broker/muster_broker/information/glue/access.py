"""The access rules that GLUE publishes, and whom they admit."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple


class Fqan(NamedTuple):
    """A VOMS group and a role in it, in lower case. A VO is its own top group."""

    group: str
    role: str = ""

    @classmethod
    def of(cls, text: str) -> "Fqan":
        parts = [part for part in text.strip().lower().split("/") if part and not part.startswith("capability=")]
        role = next((part[5:] for part in parts if part.startswith("role=")), "")
        if parts[1:2] == ["group="] and parts[0].startswith("vo="):  # The form /VO=x/GROUP=/x/y.
            parts = parts[2:]
        return cls("/".join(part for part in parts if not part.startswith("role=")), "" if role == "null" else role)


class Claim(NamedTuple):
    """The groups and roles that someone holds within one VO."""

    vo: str
    held: frozenset[Fqan]

    @classmethod
    def of(cls, vo: str, groups: Iterable[str]) -> "Claim":
        held = {Fqan(vo.lower())}
        for fqan in map(Fqan.of, groups):
            if (parts := fqan.group.split("/"))[0] == vo.lower():
                held |= {fqan, *(Fqan("/".join(parts[: depth + 1])) for depth in range(len(parts)))}
        return cls(vo, frozenset(held))


class Ruling(NamedTuple):
    closeness: int
    """How narrow the best rule is that admits the claim; 0 if none does."""
    denial: str
    """The rule that denies the claim, whatever the others say."""

    @property
    def admits(self) -> bool:
        return self.closeness > 0 and not self.denial


@lru_cache(maxsize=4096)
def judge(rules: tuple[str, ...], claim: Claim) -> Ruling:
    """Where no rule admits anyone, all are admitted who are not denied."""
    denials = [rule for rule in rules if rule.lower().startswith("deny:")]
    closeness = max((_closeness(rule, claim) for rule in rules if not rule.lower().startswith("deny:")), default=1)
    return Ruling(closeness, next((rule for rule in denials if _closeness(rule[5:], claim)), ""))


def _closeness(rule: str, claim: Claim) -> int:
    kind, colon, name = rule.strip().partition(":")
    if not colon:
        name = "*" if kind.upper() == "ALL" else kind
    elif kind.strip().lower() not in ("vo", "voms", "fqan"):
        return 0
    group, role = (part.replace("[", "[[]") for part in Fqan.of(name))
    if not any(fnmatchcase(each.group, group) and fnmatchcase(each.role, role) for each in claim.held):
        return 0
    return 1 if group == "*" else 2 + group.count("/") + 100 * (role not in ("", "*"))
