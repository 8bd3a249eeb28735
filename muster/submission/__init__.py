"""From a job file or a command to what the agent is sent."""
