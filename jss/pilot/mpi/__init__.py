"""One MPI world across pilots."""
