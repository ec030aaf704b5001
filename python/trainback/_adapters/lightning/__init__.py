"""Lightning's Trainer, behind trainback.lightning. Its models are PyTorch's."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("lightning", 4)
