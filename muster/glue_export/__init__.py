"""A user's sites, written as GLUE for other information systems."""
