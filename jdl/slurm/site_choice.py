"""Partition, account, QOS and constraint name things of one cluster. Here they choose among the user's sites."""

import re
from collections.abc import Callable, Iterator, Mapping

from jdl.classad.evaluator import ClassAd
from jdl.classad.syntax import literal
from jdl.errors import quoted
from jdl.slurm.directives import Directives

_ATTRIBUTES = {"clusters": "Name", "partition": "Partition", "account": "Account", "qos": "QOS"}
_TOKEN = re.compile(r"[&|,()\[\]]|[^&|,()\[\]\s]+")
_DEEPEST = 20

Test = Callable[[ClassAd], bool]


def requirements(
    directives: Directives,
    gpu_models: Mapping[str, tuple[str, ...]],
    sites: Callable[[], Mapping[str, ClassAd]] | None,
) -> str:
    """The expression that admits the chosen sites; empty if any will do. Each option narrows the choice so far."""
    wishes = list(_wishes(directives, gpu_models))
    if not wishes:
        return ""
    if sites is None:
        for option, attribute, _ in wishes:
            directives.warn(option, f"chooses among your sites by their {attribute} only when the script is submitted")
        return ""
    chosen = everywhere = sites()
    for option, attribute, test in wishes:
        if fitting := {name: ad for name, ad in chosen.items() if test(ad)}:
            chosen = fitting
            continue
        which = "none of your sites" if len(chosen) == len(everywhere) else f"no site among {', '.join(chosen)}"
        wanted = quoted(",".join(gpu_models.get(option, [directives.text(option)])))
        advice = "choose one with --site" if attribute == "Name" else f"set {attribute} in a site's `attributes`"
        directives.warn(option, f"is ignored, as {which} has {wanted}; {advice}")
    partitions = set(directives.text("partition").lower().split(","))
    return "" if chosen is everywhere else " || ".join(_site(name, ad, partitions) for name, ad in chosen.items())


def _site(name: str, ad: ClassAd, partitions: set[str]) -> str:
    """Of a site with several partitions, only those that are named."""
    types = ad.evaluate("SubClusters")
    own = [each.evaluate("Partition") for each in types if isinstance(each, ClassAd)] if isinstance(types, list) else []
    named = sorted({each for each in own if isinstance(each, str) and each.lower() in partitions})
    among = f" && member(other.Partition, {literal(named)})" if named else ""
    return f"other.Name == {literal(name)}{among}"


def _wishes(directives: Directives, gpu_models: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, str, Test]]:
    for option, attribute in _ATTRIBUTES.items():
        if (text := directives.text(option).lower()) and (option, text) != ("clusters", "all"):
            yield option, attribute, has_any(attribute, set(text.split(",")))
    if directives.text("constraint"):
        directives.get("constraint", lambda text: _holds(text, set()))
        yield "constraint", "Features", lambda ad: _holds(directives.text("constraint"), _values(ad, "Features"))
    for option, models in gpu_models.items():
        yield option, "Features", has_any("Features", {model.lower() for model in models})


def has_any(attribute: str, wanted: set[str]) -> Test:
    return lambda ad: not wanted.isdisjoint(_values(ad, attribute))


def _values(ad: ClassAd, attribute: str) -> set[str]:
    """An attribute may be a list, or text with commas."""
    value = ad.evaluate(attribute)
    items = (str(item) for item in (value if isinstance(value, list) else [value]) if isinstance(item, str | int))
    return {each.strip().lower() for item in items for each in item.split(",")}


def _holds(constraint: str, features: set[str]) -> bool:
    """As in Slurm, `&` and `|` apply from left to right. A count, as in `fast*2`, is met by having the feature."""
    tokens = iter(_TOKEN.findall(constraint.lower()))

    def operand(depth: int) -> bool:
        token = next(tokens, "")
        if token in ("(", "[") and depth < _DEEPEST:
            return expression(depth + 1)
        if token in "&|,()[]":
            raise ValueError("write features joined by & or |, as in intel&(ib|opa)")
        return token.partition("*")[0] in features

    def expression(depth: int) -> bool:
        result = operand(depth)
        for token in tokens:
            if token in ")]":
                break
            if not token.startswith("*"):
                following = operand(depth)
                result = result or following if token == "|" else result and following
        return result

    return expression(0)
