"""Records a Hugging Face Trainer.

trainback.huggingface.train(trainback.Run("runs/a"), trainer)    # in place of trainer.train()
"""

from trainback._adapters.transformers.trainer import train

__all__ = ["train"]
