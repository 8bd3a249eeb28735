"""The commands that follow jobs."""
