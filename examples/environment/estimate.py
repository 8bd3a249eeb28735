# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2"]
# ///
"""Estimates pi with NumPy, which the site need not have: muster run -- python estimate.py"""

import numpy as np

points = np.random.default_rng(1).random((1_000_000, 2))
print(f"pi is about {4 * np.mean(np.hypot(*points.T) < 1):.2f}")
