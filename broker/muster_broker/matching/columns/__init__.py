"""Matching a large pool a column at a time, with NumPy. Only `matching.column_cache` loads this."""

import os

# OpenBLAS starts a thread for each core as it loads, which a login node's limits may forbid, and nothing here uses it.
# The setting is taken back, or the jobs of a broker's own JSS would inherit it.
if "OPENBLAS_NUM_THREADS" not in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        import numpy  # noqa: F401
    finally:
        del os.environ["OPENBLAS_NUM_THREADS"]
