"""`muster testbed bench`: Muster and its peers on the same work. Each module measures one thing."""
