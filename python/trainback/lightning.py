"""Records a Lightning Trainer's fit.

trainer = lightning.Trainer(callbacks=[trainback.lightning.Recorder(trainback.Run("runs/a"))])
"""

from trainback._adapters.lightning.recorder import Recorder

__all__ = ["Recorder"]
