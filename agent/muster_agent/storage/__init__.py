"""The agent's database, `agent.db`."""
