"""PyTorch. Imported only once a script has imported torch itself."""
