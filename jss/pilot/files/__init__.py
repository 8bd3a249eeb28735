"""Staging a job's files in and out."""
