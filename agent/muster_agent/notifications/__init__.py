"""Reporting changes of state to the targets in a job's `Notify`."""
