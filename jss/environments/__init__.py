"""Packing the Python environments that pilots ask for, so that no node needs a network."""
