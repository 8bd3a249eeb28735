"""Where pilots connect."""
