"""The other brokers: what they know, and passing a request to the one that can answer it."""

from muster_broker.federation.handlers import Federation

__all__ = ["Federation"]
