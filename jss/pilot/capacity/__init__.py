"""What a pilot was given, and sharing it out among its jobs."""
