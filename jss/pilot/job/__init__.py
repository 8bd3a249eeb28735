"""Running one job's part on this pilot."""
