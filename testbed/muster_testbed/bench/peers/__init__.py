"""The systems that Muster is measured against, each in the fastest configuration that does the same work."""
