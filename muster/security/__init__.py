"""Keys, certificates, and the limits that listeners put on their callers."""
