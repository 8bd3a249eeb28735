"""Saying why no resource suits a job."""
