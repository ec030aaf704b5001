"""torchdata's StatefulDataLoader."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("torchdata.stateful_dataloader", 8, f"{__name__}.adapter")
