"""The job wrapper: what a pilot is told to stage in, run and stage out."""
