"""Collections and gLite's DAGs."""
