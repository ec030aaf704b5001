"""Where batches come from, and how each kind of source gets back to a place in its data."""
