"""Starting, measuring and ending jobs' processes."""
