"""The program of an executor's calls. It is sent to the site with cloudpickle, and needs nothing else.

Stored pickles name the functions of `values`, so those keep their names.
"""
