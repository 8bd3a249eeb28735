"""A running job's input, terminal and folder, for its user."""
