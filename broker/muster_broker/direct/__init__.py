"""Direct submission: jobs that members give to the broker itself, which runs them through its paired JSS."""
