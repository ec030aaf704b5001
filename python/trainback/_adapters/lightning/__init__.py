"""Lightning's Trainer, behind trainback.lightning. Its models are PyTorch's."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "lightning",
    4,
    trainer_modules=("lightning.pytorch", "pytorch_lightning"),
    unasked=f"{__name__}.unasked",
)
