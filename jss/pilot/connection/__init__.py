"""The pilot's connections to the JSS."""
