"""The filter for a large pool. It gives the plain filter's answers, and makes objects only for what is in them."""

import math
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import repeat

import numpy as np

import jdl
from jdl.classad.syntax import Reference
from muster.messages.broker import Demand, Member, ResourceSet, Verdict
from muster.rank_layout import Nodes
from muster_broker.matching import ad_values, conditions
from muster_broker.matching.ad_values import CachedExpression, value
from muster_broker.matching.columns import evaluation
from muster_broker.matching.columns.column import MISSING
from muster_broker.matching.columns.operators import are_true
from muster_broker.matching.columns.table import Table
from muster_broker.matching.columns.values import Flags, Numbers, Rows, Values, each
from muster_broker.matching.conditions import Condition, Variant
from muster_broker.matching.data_distance import DataDistance
from muster_broker.matching.filter import Filter
from muster_broker.matching.sets.constraints import SetConstraints
from muster_broker.matching.sets.packing import Candidate

_NO_JOB = jdl.ClassAd.from_values({})
_POWERS = np.array([float(10**exponent) for exponent in range(23)])
"""The powers of ten that a real holds exactly."""
_LEAST = float(10 ** (ad_values.RANK_DIGITS - 1))


class ColumnFilter(Filter):
    def __init__(
        self,
        demand: Demand,
        constraints: SetConstraints,
        distance: DataDistance | None,
        table: Table,
        silent: Collection[str],
    ) -> None:
        super().__init__(demand, constraints, distance, table.resources, silent)
        self._table, self._answering = table, table.rows
        if silent:
            is_silent = np.fromiter(map(set(silent).__contains__, table.names), bool, len(table.names))
            self._answering = np.flatnonzero(~is_silent.take(table.owners))

    def _any_barred(self) -> bool:
        return bool(self._table.barred.any())

    def _any_endpoint(self) -> bool:
        return bool(self._test(("Kind",), conditions.is_endpoint, self._answering).any())

    # Reading columns.

    def _own(self, name: str, rows: Rows) -> Values:
        own, plain = Reference(name, "self"), partial(value, name=name)
        return evaluation.evaluate(self._table, rows, _NO_JOB, own, False, plain, self._constraints.pace)

    def _ask(self, expression: jdl.Expression, rows: Rows) -> Values:
        job, pace = self._constraints.job, self._constraints.pace
        plain = CachedExpression(job, expression, pace)
        return evaluation.evaluate(self._table, rows, job, expression, True, plain, pace)

    def _test(self, names: tuple[str, ...], test: Callable[..., bool], rows: Rows) -> Flags:
        return are_true(each(test, *(self._own(name, rows) for name in names)), len(rows))

    def _count(self, name: str, rows: Rows, default: int | Numbers = 0) -> Numbers:
        values = self._own(name, rows)
        whole = values.where(lambda entry: entry is int or type(entry) is int, len(rows))
        numbers = values.known[0] if values.codes is None and whole.any() else values.numbers.get(int, 0)
        return np.where(whole, np.maximum(numbers, 0), default)

    def _geometry(self, rows: Rows) -> dict[conditions.Measure, Numbers]:
        """As in `conditions.variant`."""
        demand, total = self._demand, self._count("TotalCPUs", rows)
        usable = node = np.minimum(self._count("CPUsPerNode", rows, total), total)
        for name, amount in conditions.per_rank(demand):
            # Python's integers, since the product may not fit in 64 bits.
            most = self._count(name, rows).astype(object) // amount * demand.cpus_each
            usable = np.where((most != 0) & (most < usable), most, usable).astype(np.int64)
        return {"cpus": usable, "width": node, "nodes": total // np.maximum(node, 1) * (node > 0)}

    def _amounts(self, amount: conditions.Amount, rows: Rows) -> Numbers:
        return self._geometry(rows)[amount] if isinstance(amount, str) else self._count(amount[0], rows, amount[1])

    def _variants(self, rows: Rows) -> list[Variant]:
        table, shape = self._table, self._geometry(rows)
        owners = table.owners.take(rows)
        nodes = map(Nodes, table.names.take(owners), shape["nodes"].tolist(), shape["cpus"].tolist())
        resources = map(table.resources.__getitem__, owners.tolist())
        return list(map(Variant, resources, table.ads.take(rows), nodes, shape["width"].tolist()))

    # Filtering.

    def _holds(self, condition: Condition, rows: Rows) -> Flags:
        match condition.form:
            case conditions.Admitted():
                return ~self._table.barred.take(self._table.owners.take(rows))
            case conditions.Satisfies(clause):
                return are_true(self._ask(clause, rows), len(rows))
            case conditions.AcceptsJob():
                return self._accepts_job(rows)
            case conditions.Passes(names, test):
                return self._test(names, test, rows)
            case conditions.AtLeast(wanted, amount):
                return self._amounts(amount, rows) >= (math.ceil(wanted) if math.isfinite(wanted) else wanted)
        return np.fromiter(map(condition.holds, self._variants(rows)), bool, len(rows))

    def _accepts_job(self, rows: Rows) -> Flags:
        job, pace = self._constraints.job, self._constraints.pace

        def plain(ad: jdl.ClassAd) -> bool:
            pace()
            return ad.accepts(job)

        values = evaluation.evaluate(self._table, rows, job, Reference("Requirements", "self"), False, plain, pace)
        lacking: Flags = self._table.column("requirements").codes.take(rows) == MISSING
        return are_true(values, len(rows)) | lacking

    @cached_property
    def _left(self) -> list[Rows]:
        """The rows that meet all conditions before each, and last those that meet them all."""
        left = [self._answering]
        for condition in self.conditions:
            left.append(left[-1].compress(self._holds(condition, left[-1])))
        return left

    @cached_property
    def variants(self) -> list[Variant]:
        return self._variants(self._answering)

    @cached_property
    def suitable(self) -> list[Variant]:
        return self._variants(self._left[-1])

    def _ranks(self, rows: Rows) -> Numbers:
        return as_ranks(self._ask(self._rank_expression, rows), len(rows))

    def candidates(self, suitable: bool) -> list[Candidate]:
        rows, variants = (self._left[-1], self.suitable) if suitable else (self._answering, self.variants)
        return list(map(self._candidate, variants, self._count("FreeCPUs", rows).tolist(), self._ranks(rows).tolist()))

    def places(self) -> list[ResourceSet] | None:
        demand, table, rows = self._demand, self._table, self._left[-1]
        if demand.ranks > 1 or demand.mpi or demand.layout or self._distance or self._constraints.expressions:
            return None
        rows = rows.compress(self._geometry(rows)["cpus"] >= demand.cpus_each)
        if not len(rows):
            return []
        ranks, owners = self._ranks(rows), table.owners.take(rows)
        means = rounded(ranks * float(demand.cpus_each) / float(demand.cpus_each))
        later, unusable = self._count("FreeCPUs", rows) < demand.cpus_each, ~table.usable.take(owners)
        # The order of `search.SortKey`, whose last key is the place by exact rank. Reals are slow to sort.
        exact = () if np.array_equal(ranks, means) else (-ranks,)
        order = np.lexsort((*exact, unusable, -means, later))
        if len(table.rows) > len(table.resources):
            order = order.take(np.sort(np.unique(owners.take(order), return_index=True)[1]))
        members = map(Member, table.names.take(owners.take(order)).tolist(), repeat(demand.cpus_each))
        return list(map(ResourceSet, means.take(order).tolist(), zip(members)))

    # Explaining.

    def admitted(self, place: int) -> int:
        untried = np.zeros(len(self._table.rows), bool)
        untried[self._answering], untried[self._left[place]] = True, False
        rows, admitted = np.flatnonzero(untried), np.zeros(len(self._table.resources), bool)
        for passing in (self._left[place + 1], rows.compress(self._holds(self.conditions[place], rows))):
            admitted[self._table.owners.take(passing)] = True
        return int(np.count_nonzero(admitted))

    def verdicts(self) -> list[Verdict]:
        table, passed = self._table, np.zeros(len(self._table.rows), np.intp)
        for place, rows in enumerate(self._left):
            passed[rows] = place
        furthest = np.maximum.reduceat(passed, table.starts)
        objections = np.full(len(furthest), "", object)
        for place, condition in enumerate(self.conditions):
            failing = np.flatnonzero(furthest == place)
            if isinstance(condition.objection, str):
                objections[failing] = condition.objection
            else:
                objections[failing] = [condition.objection(table.resources[each]) for each in failing.tolist()]
        return list(map(Verdict, table.names.tolist(), objections.tolist(), table.usable.tolist()))


def as_ranks(values: Values, size: int) -> Numbers:
    """With `rounded`, to the last bit what `ad_values.as_rank` and `ad_values.rounded` give."""
    known = np.array(list(map(ad_values.as_rank, values.known)))
    if values.codes is None:
        return known.repeat(size)
    ranks = known.take(values.codes)
    for kind, numbers in values.numbers.items():
        ranks = np.where((values.codes == values.known.index(kind)) & np.isfinite(numbers), numbers, ranks)
    return ranks.clip(-ad_values.LARGEST_RANK, ad_values.LARGEST_RANK)


def rounded(ranks: Numbers) -> Numbers:
    """Rounds by scaling to a whole number and back; but through text where that could change the last digit."""
    with np.errstate(all="ignore"):
        exponents = ad_values.RANK_DIGITS - 1 - np.floor(np.log10(np.abs(ranks)))
        scales = _POWERS.take(exponents.clip(0, len(_POWERS) - 1).astype(np.intp))
    whole = np.rint(scaled := ranks * scales)
    sizes, result = np.abs(scaled), np.asarray(whole / scales)
    sure = (ranks == 0) | ((np.abs(scaled - whole) < 0.499) & (sizes >= _LEAST) & (sizes < 10 * _LEAST))
    result[~sure] = list(map(ad_values.rounded, ranks[~sure].tolist()))
    return result
