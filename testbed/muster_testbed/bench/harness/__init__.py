"""What the benchmarks share: running, measuring and reporting."""
