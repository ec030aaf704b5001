"""What knows nothing of runs."""
