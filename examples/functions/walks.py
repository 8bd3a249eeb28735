"""A module of the user's own. It goes with the calls that need it."""

import random


def distance(steps, seed):
    """How far from its start a random walk on a line ends."""
    chance = random.Random(seed)
    return abs(sum(chance.choice((-1, 1)) for _ in range(steps)))
