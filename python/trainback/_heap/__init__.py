"""The script's variables, and all that they lead to, as a difference from where training began."""
