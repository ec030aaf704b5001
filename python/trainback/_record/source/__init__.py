"""The script's source: how it is rewritten, and what can be read from it."""
