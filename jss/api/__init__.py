"""The requests that the JSS answers, from agents and brokers."""
