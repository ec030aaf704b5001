"""What the repeated steps of a restart cannot reveal, and the script's variables and source can."""
