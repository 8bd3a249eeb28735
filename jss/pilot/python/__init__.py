"""Giving a job its Python environment, from the site's cache."""
