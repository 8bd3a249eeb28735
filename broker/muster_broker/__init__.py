"""The Resource Broker: it holds the sites' ads, and tells agents which resources suit a job."""
