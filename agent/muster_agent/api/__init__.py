"""The requests that the agent answers beside those of User Access."""
