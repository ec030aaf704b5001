"""DataLoaders, with their samplers and workers."""
