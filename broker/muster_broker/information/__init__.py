"""What the broker knows of resources."""
