"""One loop in several processes. Rank 0 alone holds the run."""
