"""Matching one job against many ads."""
