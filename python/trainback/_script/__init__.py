"""What the source of the script's own modules shows: its functions, its loops and its writes."""
