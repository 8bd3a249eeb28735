"""Moving jobs' files in and out."""
