"""A named executor knows a call by its fingerprint: the same in another run, and different for any other call."""

import os
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest

from muster.executor.fingerprint import fingerprint

SCRIPT = """
import abc, collections, dataclasses, datetime, decimal, enum, functools, pathlib, random, re, typing
import numpy as np
from muster.executor.fingerprint import fingerprint

class Colour(enum.Enum):
    RED = 1
    BLUE = 2

@dataclasses.dataclass(frozen=True)
class Settings:
    tags: frozenset = frozenset("abcdef")
    colour: Colour = Colour.RED
    @property
    def size(self):
        return len(self.tags)

class Model(abc.ABC):
    __slots__ = ("weights",)
    @abc.abstractmethod
    def fit(self): ...
    @classmethod
    def make(cls):
        return super().__new__(cls)

class Row(typing.NamedTuple):
    name: str

def count(word, depth=2):
    return count(word, depth - 1) if depth else word in {"x", "y", "z", "w"} and Settings().size

ring = [Model, Row("a")]
ring.append(ring)
things = [count, Settings(), ring, functools.partial(count, depth=1), lambda: re.compile("a"), np.arange(9.0)[::2]]
things += [collections.defaultdict(list, a=[1]), datetime.date(2020, 1, 1), decimal.Decimal("1.5"), pathlib.Path("a")]
things += [np.random.default_rng(1), random.Random(1), np.sin, "a".join, {Settings(), Row("b"), Colour.BLUE}]
print(*(fingerprint(each).hex() for each in things))
"""


def test_it_is_the_same_in_another_run_whatever_the_hashes_and_the_lines(tmp_path):
    found = set()
    for seed in range(3):
        (script := tmp_path / f"run{seed}.py").write_text("\n" * seed + SCRIPT)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        found.add(subprocess.run([sys.executable, script], env=environment, capture_output=True, check=True).stdout)
    assert len(found) == 1


def adding(number):
    return lambda x: x + number


def holding(value):
    return type("Box", (), {"value": value})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, 1.0),
        (1, True),
        ("1", b"1"),
        ([1, 2], (1, 2)),
        ([[1], 2], [1, [2]]),
        ({1: 2}, {2: 1}),
        (0.0, -0.0),
        (np.zeros(4), np.zeros((2, 2))),
        (np.zeros(4), np.zeros(4, np.int64)),
        (np.arange(10_000), np.where(np.arange(10_000) == 5000, 0, np.arange(10_000))),
        (lambda x: x + 1, lambda x: x + 2),
        (lambda x: x + 1, lambda x: x - 1),
        (lambda x=1: x, lambda x=2: x),
        (adding(1), adding(2)),
        (partial(max, 1), partial(min, 1)),
        (holding(1)(), holding(2)()),
        (type("A", (), {"__doc__": "v1"}), type("A", (), {"__doc__": "v2"})),
        (cache(adding(1)), cache(adding(2))),
        (np.random.default_rng(1), np.random.default_rng(2)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_may_give_another_result_has_another(one, other):
    assert fingerprint(one) != fingerprint(other)
