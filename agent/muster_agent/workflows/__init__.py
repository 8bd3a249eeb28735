"""Sweeps, collections and DAGs at run time."""
