"""One loop in several processes of torch.distributed. Rank 0 alone holds the run."""
