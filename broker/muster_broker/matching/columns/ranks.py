"""Ranks for many rows, to the last bit as `ad_values.as_rank` and `ad_values.rounded` give them."""

import numpy as np

from muster_broker.matching import ad_values
from muster_broker.matching.columns.values import Numbers, Values

_POWERS = np.array([float(10**exponent) for exponent in range(23)])
"""The powers of ten that a real holds exactly."""
_LEAST = float(10 ** (ad_values.RANK_DIGITS - 1))


def as_ranks(values: Values, size: int) -> Numbers:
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
