"""Cancelling, holding, suspending and modifying jobs."""
