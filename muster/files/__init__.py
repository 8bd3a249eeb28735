"""Describing files, and writing them safely in users' folders."""
