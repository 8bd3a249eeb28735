"""The column matcher must give exactly what the plain one does."""

import math
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import jdl
from jdl.classad.functions import FUNCTIONS
from jdl.classad.operators import BINARY, UNARY
from jdl.classad.syntax import Reference
from muster.messages.broker import Demand, Layout
from muster.messages.data import Replica
from muster_broker.information.announcements import Resource
from muster_broker.matching import ad_values
from muster_broker.matching.column_cache import LARGE_POOL, ColumnCache
from muster_broker.matching.columns import evaluation
from muster_broker.matching.columns.filter import rounded
from muster_broker.matching.columns.table import Table
from muster_broker.matching.data_distance import Topology
from muster_broker.matching.matchmaker import Matchmaker
from tests.support import expressions
from tests.support.grids import matchmaker, site

INTEGERS = [0, 1, -1, 2, -7, 3, 4096, 2**53, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 1.0, 0.5, -2.5, 0.1 + 0.2, 0.3, 2.0**53, 2.0**63, 1e308, 5e-324, math.inf, -math.inf, math.nan]
OTHERS = [
    *(True, False, jdl.UNDEFINED, jdl.ERROR, "", "linux", "LINUX", "Linux2", "é", "É", "1"),
    *([], [1, "Linux"], [1.0, "linux"], [True], [0.0], [-0.0], {"a": 1}, jdl.RelativeTime(2), jdl.AbsoluteTime(5, 0)),
]
VALUES = INTEGERS + REALS + OTHERS
NAMES = ["a", "B", "c", "d", "parent"]
SCOPES = ["", "", "other.", "other.", "TARGET.", "my.", "self.", "."]
SHAPES = [
    *[f"({{}} {operator} {{}})" for operator in [*BINARY, "&&", "||", "+", "/", "*", "<"]],
    *[f"({operator} {{}})" for operator in UNARY],
    *["({} ? {} : {})", "ifThenElse({}, {}, {})", "Member({}, {})", "Member({}, {{{}, 1}})", "isUndefined({})"],
    *[
        "strcat({}, {})",
        "floor({})",
        'Member("linuX", {})',
        'IsMember({}, "LINUX")',
        '({} == "Linux")',
        "size({})",
        "string({})",
        "({})[0]",
        "({}).a",
        "{} + {} * {}",
        "nothing({})",
    ],
]


def expression(chance, depth):
    if not depth or chance.random() < 0.15:
        reference = chance.choice(SCOPES) + chance.choice(NAMES)
        return reference if chance.random() < 0.7 else f"({jdl.literal(chance.choice(VALUES))})"
    return chance.choice(SHAPES).format(*(expression(chance, depth - 1) for _ in range(3)))


def made_up_ads(chance, number, names):
    """Each attribute has its own mixture of values, of expressions that many or few ads share, and of gaps."""
    choices = {}
    for name in names:
        computed = [jdl.parse_expression(expression(chance, 2)) for _ in range(chance.choice([0, 0, 1, 2]))]
        values = chance.choice([INTEGERS, REALS, INTEGERS + REALS, VALUES, VALUES, chance.sample(VALUES, 2)])
        choices[name] = values + computed * chance.choice([1, len(values)]) + [None] * chance.choice([0, len(values)])
    drawn = ({name: chance.choice(each) for name, each in choices.items()} for _ in range(number))
    return [jdl.ClassAd.from_values({name: v for name, v in each.items() if v is not None}) for each in drawn]


def table_of(ads):
    return Table([Resource(str(number), "", ad) for number, ad in enumerate(ads)])


def compare(table, rows, job, asked, of_job=True):
    """Returns how many rows were left to the plain evaluator."""
    deferred = []

    def plain(ad):
        deferred.append(ad)
        return job.evaluate_expression(asked, ad) if of_job else ad.evaluate_expression(asked, job)

    values = evaluation.evaluate(table, rows, job, asked, of_job, plain, lambda: None)
    left = len(deferred)
    for place, ad in enumerate(table.ads[rows]):
        entry = values.known[0 if values.codes is None else values.codes[place]]
        found = values.numbers[entry][place].item() if isinstance(entry, type) else entry
        assert repr(found) == repr(plain(ad)), f"{asked} of {job} and {ad}"
    return left


@pytest.mark.parametrize("operator", BINARY)
def test_each_operator_on_every_pair_of_values(operator):
    plain = [each for each in VALUES if not isinstance(each, dict)]
    table = table_of(jdl.ClassAd.from_values({"a": one, "b": other}) for one in plain for other in plain)
    assert not compare(table, table.rows, jdl.parse("[]"), jdl.parse_expression(f"a {operator} b"))
    numbers = table_of(jdl.ClassAd.from_values({"a": each}) for each in [*INTEGERS, *REALS, True, "x"])
    for constant in plain:
        for text in (f"a {operator} k", f"k {operator} a"):
            assert not compare(
                numbers, numbers.rows, jdl.ClassAd.from_values({"k": constant}), jdl.parse_expression(text)
            )


@pytest.mark.parametrize("seed", range(8))
def test_made_up_expressions_on_made_up_ads(seed):
    chance, deferred, asked = random.Random(seed), 0, 0
    for _ in range(4):
        table = table_of(made_up_ads(chance, 60, NAMES))
        for job in made_up_ads(chance, 25, NAMES[:3]):
            rows = chance.choice([table.rows, np.array(sorted(chance.sample(range(60), 40)))])
            deferred += compare(table, rows, job, jdl.parse_expression(expression(chance, 3)), chance.random() < 0.6)
            asked += len(rows)
    assert deferred < 0.7 * asked


SITES = table_of(
    jdl.parse(expressions.SITE).with_values({"Lost": each, "Memory": INTEGERS[number % 5]})
    for number, each in enumerate(VALUES[::3])
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(expressions.expressions(sorted(FUNCTIONS.keys() - {"random", "time", "currenttime", "daytime"})))
def test_every_function(text):
    if "time()" not in text.lower():  # The clock may tick between the two.
        compare(SITES, SITES.rows, jdl.parse(expressions.JOB), jdl.parse_expression(text))


@pytest.mark.parametrize(
    "attributes",
    [
        {f"a{n}": f"a{n + 1}" for n in range(160)} | {"a160": "1"},
        {f"a{n}": f"a{n + 1} + a{n + 1}" for n in range(15)} | {"a15": "1"},
        {"a0": " + ".join(["size(a1)"] * 110), "a1": jdl.literal([1] * 1000)},
        {f"a{n}": f"strcat(a{n + 1}, a{n + 1})" for n in range(7)} | {"a7": jdl.literal("x" * 20_000)},
    ],
)
def test_what_is_too_much_for_the_plain_evaluator_is_an_error_here_too(attributes):
    ad = jdl.ClassAd.from_values({name: jdl.parse_expression(text) for name, text in attributes.items()})
    table = table_of([ad] * 12)
    values = evaluation.evaluate(table, table.rows, ad, Reference("a0"), False, lambda _: "plain", lambda: None)
    assert ad.evaluate("a0") is jdl.ERROR and values.known == ["plain"]


def test_ranks_are_rounded_alike():
    chance = random.Random(1)
    some = [chance.uniform(-1, 1) * 10.0 ** chance.randint(-14, 16) for _ in range(3000)]
    some += [(chance.randrange(10**11, 10**12) + 0.5) / 10 ** chance.randint(0, 15) for _ in range(3000)]
    some += [math.nextafter(10.0**power, to) for power in range(-13, 14) for to in (0, 10.0**power, math.inf)]
    some += [0.0, 5e-324, 1e200]
    assert rounded(np.array(some)).tolist() == list(map(ad_values.rounded, some))


def made_up_resources(chance, names):
    odd = [None, None, -1, 0, "many", 2.0, True, 2**63 - 1, jdl.parse_expression("TotalCPUs / 2")]
    usual = {
        "TotalCPUs": [1, 4, 16, 64],
        "FreeCPUs": [0, 1, 4],
        "CPUsPerNode": [1, 2, 8],
        "GPUs": [0, 1, 4],
        "Memory": [100, 900],
        "MaxWallTime": [60, 61],
        "Kind": ["bes", "ssh", "ssh"],
        "MPI": [["mpich"], "openmpi"],
        "MPIBuilds": [["openmpi 5", "mpich 4"]],
        "CloseStorage": [["near"]],
        "Requirements": [True, *(jdl.parse_expression(f"{expression(chance, 2)} =!= false") for _ in range(2))],
    }
    ads = []
    for ad in made_up_ads(chance, 3 * len(names), NAMES):
        drawn = {name: chance.choice(values if chance.random() < 0.8 else odd) for name, values in usual.items()}
        ads.append(ad.with_values({name: value for name, value in drawn.items() if value is not None}))
    return [
        Resource(
            name,
            "",
            ads[3 * number],
            usable=chance.random() < 0.7,
            barred=f"{name} is shut" * (chance.random() < 0.05),
            variants=tuple(ads[3 * number : 3 * number + chance.choice([0, 0, 0, 2, 3])]),
        )
        for number, name in enumerate(names)
    ]


def made_up_demand(chance):
    clauses = [expression(chance, 2) + chance.choice(["", " =!= false", " =!= error"]) for _ in range(2)]
    rank = chance.choice([expression(chance, 2), "other.a", "other.c / 3.0", "other.Memory"])
    ad = f"Requirements = {' && '.join(clauses[: chance.randint(1, 2)])}; Rank = {rank}; a = {expression(chance, 1)}"
    wishes = [
        *[{"cpus_each": 3}, {"memory": 500}, {"wall_time": 60.5}, {"gpus_each": 2}, {"interactive": True}] * 2,
        *[{"mpi": True, "flavour": "mpich"}, {"mpi": True, "ranks": 2, "same_site": True}, {"data": ("lfn:x",)}],
        *[{"layout": Layout(hosts=2), "mpi": True, "ranks": 4, "same_site": True}, {"min_bandwidth": 10}],
        {"ad": f"{ad}; SetRank = -size(set.Names[0])"},
    ]
    chosen = {key: value for wish in chance.sample(wishes, chance.randint(0, 2)) for key, value in wish.items()}
    return Demand(**{"ad": ad, **chosen})


@pytest.mark.parametrize("seed", range(6))
def test_whole_answers_agree_while_the_pool_changes(seed):
    chance, tabulate, matched = random.Random(seed), partial(ColumnCache(large=1).of, "me"), 0
    topology = Topology(replicas={"lfn:x": [Replica("lfn:x", "file:///x", "near")]})
    resources = made_up_resources(chance, [f"s{number}" for number in range(70)])
    for step in range(25):
        demand, silent = made_up_demand(chance), chance.choice([(), (), {"s1", "s30", "absent"}])
        plain, fast = Matchmaker(demand, topology=topology), Matchmaker(demand, topology=topology, tabulate=tabulate)
        matches = fast.match(resources, silent)
        assert matches == plain.match(resources, silent), demand
        assert fast.analyse(resources) == plain.analyse(resources), demand
        matched += bool(matches.sets)
        resources, place = resources.copy(), chance.randrange(len(resources))
        fresh = made_up_resources(chance, [f"s{step}.{number}" for number in range(chance.randint(0, 2))])
        resources[place : place + chance.randint(0, 2)] = fresh
    assert matched


def test_a_changed_ad_is_the_only_one_that_is_read_again(monkeypatch):
    tables, sites = ColumnCache(), [site(f"s{number}", Memory=number) for number in range(LARGE_POOL)]
    assert tables.of("me", sites[1:]) is None
    assert tables.of("me", sites).column("memory") is tables.of("me", sites.copy()).column("memory")
    read, changed = [], site("s7", Memory=-5)
    monkeypatch.setattr(jdl.ClassAd, "get", lambda ad, name: read.append(ad) or ad[name])
    for asker, pool in (
        ("me", [*sites[:7], changed, *sites[8:]]),
        ("you", [site("new", Memory=1), changed, *sites[9:], *sites[:7]]),
    ):
        column = tables.of(asker, pool).column("memory")
        assert column.values.numbers[int].tolist() == [each.ad["Memory"].value for each in pool]
    assert len(read) == 2


def test_a_random_rank_is_drawn_for_each_ad():
    sites = [site(f"s{number}") for number in range(20)]
    sets = Matchmaker(Demand("Rank = random()"), tabulate=Table).match(sites).sets
    assert len({each.rank for each in sets}) == len(sites)


def test_a_sequential_job_is_told_of_busy_sites_however_many_are_free():
    sites = [site("busy", free=0), *(site(f"s{number}") for number in range(40))]
    assert matchmaker().match(sites).sets[-1].resources == ["busy"]


def test_a_broker_with_a_small_pool_does_not_load_numpy():
    program = """
import sys, muster_broker.daemon
from muster_broker.matching.matchmaker import Matchmaker
from muster_broker.matching.column_cache import ColumnCache
from muster.messages.broker import Demand
from tests.support.grids import site
assert Matchmaker(Demand("[]"), tabulate=lambda pool: ColumnCache().of("me", pool)).match([site("a")]).sets
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
