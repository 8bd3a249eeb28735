"""A look at a whole cache, and eviction. Any number of pilots and users may do either at once."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass

from jss.pilot.cache.holders import Holders
from jss.pilot.cache.layout import Version, keys, names


@dataclass
class Item:
    version: Version
    label: str
    size: int
    """In bytes."""
    last_used: float
    """By the file server's clock or a node's, so it only sets the order of eviction."""
    is_whole: bool
    pilots: int
    dependants: list[Version]


def survey(root: str) -> list[Item]:
    """The least recently used come first. What dead pilots have left is removed on the way."""
    holders, now = Holders(root), time.time()
    holders.remove_dead(now)
    items = []
    for key in keys(root):
        for version in key.claimed():
            if any(holders.is_alive(each, now) for each in names(version.claim)):
                items.append(Item(version, version.facts().label, 0, now, False, 1, []))
            else:
                version.revoke_claim()
        for version in key.whole():
            with suppress(FileNotFoundError):
                items.append(_look_at(version, holders, now))
        key.remove_drafts()
        for version in key.abandoned():
            version.erase()
        key.tidy()
    return sorted(items, key=lambda item: item.last_used)


def _look_at(version: Version, holders: Holders, now: float) -> Item:
    facts = version.facts()
    item = Item(version, facts.label, facts.size, os.stat(version.holds).st_mtime, True, 0, [])
    for holder in names(version.holds):
        if (dependant := version.dependant(holder)) and dependant.exists():
            item.dependants.append(dependant)
        elif not dependant and holders.is_alive(holder, now):
            item.pilots += 1
        else:
            version.let_go(holder)
    if item.pilots:
        item.last_used = now
    return item


def trim(root: str, limit: int) -> list[Item]:
    """Evict the least recently used, until less than `limit` bytes are left or all is in use. Returns what went."""
    items = survey(root)
    total, evicted = sum(item.size for item in items), []
    while total >= limit and (item := next(filter(_is_free, items), None)):
        items.remove(item)
        if item.version.evict():
            item.version.erase()
            evicted.append(item)
        elif item.version.exists():
            continue
        total -= item.size
        for needed in items:
            if item.version in needed.dependants:
                needed.dependants.remove(item.version)
                needed.version.let_go(item.version.as_holder)
    return evicted


def _is_free(item: Item) -> bool:
    return not (item.pilots or item.dependants)
