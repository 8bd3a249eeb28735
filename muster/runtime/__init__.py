"""A daemon's process: starting it, locking, logging, committing and restarting."""
