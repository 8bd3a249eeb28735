"""The replica catalogue: where the copies of each logical file are."""
