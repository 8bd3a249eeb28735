"""The agent's connections to its JSS and its brokers."""
