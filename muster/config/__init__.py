"""`muster.toml`, and a shared broker's folder."""
