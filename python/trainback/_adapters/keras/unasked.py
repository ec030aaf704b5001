"""Records Model.fit in a script that knows nothing of trainback."""

import functools
import inspect
from typing import Any

from trainback._interface.trainers import Claim

_CALL = "Model.fit"


def take_over_calls(keras: Any, claim: Claim) -> None:
    plain_fit = keras.Model.fit

    @functools.wraps(plain_fit)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(keras, "ops"):
            claim.take(_CALL, "trainback needs Keras 3")
            return plain_fit(self, *args, **kwargs)
        from trainback._adapters.keras import fit as recorded
        from trainback._adapters.keras.own_inputs import obstacle_in
        from trainback._run import take_over

        try:
            call = inspect.signature(recorded.fit).bind(None, self, *args, **kwargs)
        except TypeError as error:
            obstacle: str | None = f"trainback does not know its arguments ({error})"
        else:
            obstacle = recorded.obstacle_in(self) or obstacle_in(self, call.arguments)
        if (run := claim.take(_CALL, obstacle)) is None:
            return plain_fit(self, *args, **kwargs)
        state = "the model, the optimizers, the metrics, the callbacks"
        claim.announce(take_over(run).loop.launch, "a batch", state)
        return recorded.fit(run, self, *args, **kwargs)

    keras.Model.fit = fit
