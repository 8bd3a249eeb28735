"""The commands for what the members of a VO share."""
