"""Starting and watching pilots at sites."""
