"""Jobs' proxies and tokens."""
