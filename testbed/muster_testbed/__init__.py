"""A many-site grid on one machine, for the demonstration, the benchmarks and the tests."""
