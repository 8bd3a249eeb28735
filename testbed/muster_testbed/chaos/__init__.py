"""`muster testbed chaos`: the promise that no job is lost or run twice, checked on real processes under faults."""
