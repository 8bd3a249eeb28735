"""Manifest entries. The pilot carries this module, so it keeps to the standard library of Python 3.9."""
