"""Run with: python study.py"""

from statistics import mean

import walks

import muster

with muster.Executor(memory="500M") as pool:
    distances = list(pool.map(lambda seed: walks.distance(100, seed), range(2000)))
    print(f"100 steps end {mean(distances):.1f} away")

    long_walks = [pool.submit(walks.distance, 10_000, seed) for seed in range(20)]
    farthest = pool.submit(max, long_walks)  # It waits for them in the queue, and gets their values.
    print(f"the farthest of the long walks ended {farthest.result()} away")
