"""A deterministic simulation: the real agent, JSS, broker and pilots in one thread, on a made-up grid.

Their databases, spools and sandboxes are real files. The clock, the network, the batch systems and the
jobs' programs are made up, and all that they do follows from one seed.
"""
