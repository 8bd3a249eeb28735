"""The Scheduling Agent: one user's permanent queue, and the decisions on where each job runs."""
