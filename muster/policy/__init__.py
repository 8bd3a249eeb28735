"""Rules that the agent and the broker's direct jobs both apply."""
