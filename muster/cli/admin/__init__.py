"""The commands that administer a home."""
