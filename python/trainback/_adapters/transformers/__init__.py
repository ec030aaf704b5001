"""Hugging Face's Trainer, behind trainback.huggingface. Its models are PyTorch's."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "transformers", 5, trainer_modules=("transformers.trainer",), unasked=f"{__name__}.unasked"
)
