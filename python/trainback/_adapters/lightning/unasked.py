"""Records Trainer.fit in a script that knows nothing of trainback."""

import functools
from typing import Any

from trainback._interface.trainers import Claim

_CALL = "Trainer.fit"


def take_over_calls(module: Any, claim: Claim) -> None:
    plain_fit = module.Trainer.fit

    @functools.wraps(plain_fit)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Only now, since it takes Lightning by the name that the script has imported.
        from trainback._adapters.lightning.recorder import UnaskedRecorder, obstacle_in

        if obstacle := obstacle_in(self):  # No callback of ours may go to other processes.
            claim.take(_CALL, obstacle)
            return plain_fit(self, *args, **kwargs)
        # The classes of Lightning's two names do not mix.
        recorder = type("Recorder", (UnaskedRecorder, module.Callback), {"__module__": __name__})(
            claim, _CALL
        )
        last = len(self.callbacks) - len(self.checkpoint_callbacks)
        self.callbacks = [*self.callbacks[:last], recorder, *self.callbacks[last:]]
        try:
            return plain_fit(self, *args, **kwargs)
        finally:
            self.callbacks = [it for it in self.callbacks if it is not recorder]

    module.Trainer.fit = fit
