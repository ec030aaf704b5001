"""Records Trainer.fit in a script that knows nothing of trainback."""

import functools
import multiprocessing.context
import sys
from typing import Any

from trainback._interface.trainers import Claim

_CALL = "Trainer.fit"
_claims: dict[str, Claim] = {}  # By the name under which the script has imported Lightning.


def take_over_calls(module: Any, claim: Claim) -> None:
    plain_fit, _claims[module.__name__] = module.Trainer.fit, claim

    @functools.wraps(plain_fit)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Only now, since it takes Lightning by the name that the script has imported.
        from trainback._adapters.lightning.recorder import obstacle_in

        if obstacle := obstacle_in(self) or _obstacle_in_launch(self):
            claim.take(_CALL, obstacle)
            return plain_fit(self, *args, **kwargs)
        recorder = _new_recorder(module)
        last = len(self.callbacks) - len(self.checkpoint_callbacks)
        self.callbacks = [*self.callbacks[:last], recorder, *self.callbacks[last:]]
        try:
            return plain_fit(self, *args, **kwargs)
        finally:
            self.callbacks = [it for it in self.callbacks if it is not recorder]

    module.Trainer.fit = fit


def _obstacle_in_launch(trainer: Any) -> str | None:
    forks = getattr(trainer.strategy.launcher, "is_interactive_compatible", False)
    return "its processes are forks; use the strategy ddp or ddp_spawn" if forks else None


def _new_recorder(module: Any) -> Any:
    from trainback._adapters.lightning.recorder import UnaskedRecorder

    def reduce(_: Any) -> Any:
        if multiprocessing.context.get_spawning_popen() is None:
            return module.Callback, ()  # Any other copy of the Trainer records nothing.
        return _spawned_recorder, (module.Callback, module.__name__)

    # The classes of Lightning's two names do not mix.
    members = {"__module__": __name__, "__reduce__": reduce}
    kind = type("Recorder", (UnaskedRecorder, module.Callback), members)
    return kind(_claims[module.__name__], _CALL)


def _spawned_recorder(plain: type, library: str) -> Any:
    return _new_recorder(sys.modules[library]) if library in _claims else plain()
