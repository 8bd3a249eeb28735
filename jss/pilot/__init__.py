"""The glide-in: it holds a site's slots for the JSS and runs jobs in them.

This package travels to sites as a zipapp, so it uses only the standard library of Python 3.9.
"""
