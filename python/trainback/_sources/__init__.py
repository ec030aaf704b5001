"""Where batches come from, and how each kind of source gets back to a position in its data."""
