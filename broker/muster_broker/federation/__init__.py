"""The other brokers: what they know, and passing a request to the one that can answer it."""
