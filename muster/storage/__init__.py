"""What the daemons' databases share."""
