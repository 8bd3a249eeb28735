"""The JSS's decisions. Nothing here does I/O."""
