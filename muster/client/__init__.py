"""The Python API's clients."""
