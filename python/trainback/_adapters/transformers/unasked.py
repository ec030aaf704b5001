"""Records Trainer.train in a script that knows nothing of trainback."""

import functools
from typing import Any

from trainback._interface.trainers import Claim

_CALL = "Trainer.train"


def take_over_calls(module: Any, claim: Claim) -> None:
    plain_train = module.Trainer.train

    @functools.wraps(plain_train)
    def train(self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        # Only now, since transformers is still being imported when its Trainer appears.
        from trainback._adapters.transformers import private_api, trainer
        from trainback._run import take_over

        def train_from(checkpoint: Any) -> Any:
            return plain_train(self, checkpoint, *args, **kwargs)

        obstacle = trainer.obstacle_in(self) or private_api.changed_loop(self, module.Trainer)
        if (args[0] if args else kwargs.get("trial")) is not None:
            obstacle = "it is a trial of a search for hyperparameters"
        if (run := claim.take(_CALL, obstacle)) is None:
            return train_from(resume_from_checkpoint)
        state = "the model, the optimizer, the scheduler, what changes in the Trainer"
        claim.announce(take_over(run).loop.launch, "an update", state)
        return trainer.record(run, self, resume_from_checkpoint, train_from)

    module.Trainer.train = train
