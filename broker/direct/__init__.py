"""Direct submission: jobs that members give to the broker itself, which runs them through its paired JSS."""

from broker.direct.desk import DirectDesk, blame

__all__ = ["DirectDesk", "blame"]
