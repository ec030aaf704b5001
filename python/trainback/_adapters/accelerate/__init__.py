"""Hugging Face's Accelerate, whose objects wrap PyTorch's."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("accelerate", 6, f"{__name__}.adapter")
