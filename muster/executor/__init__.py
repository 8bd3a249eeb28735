"""`Executor`: Python calls as jobs. Only its client, and the worker that it sends with each call, ever unpickle."""
