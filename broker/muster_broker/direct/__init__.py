"""Direct submission: jobs that members give to the broker itself, which runs them through its paired JSS."""

from muster_broker.direct.handlers import DirectDesk, blame

__all__ = ["DirectDesk", "blame"]
