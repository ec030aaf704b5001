"""The one driver of a training loop, which run.steps, run.fit and the integrations all use."""
