"""Flax NNX, whose objects change in place. The rest of Flax is pytrees, which JAX's adapter has."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("flax", 11, f"{__name__}.adapter")
