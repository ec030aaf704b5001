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
        if not hasattr(keras, "ops") or keras.backend.backend() != "tensorflow":
            claim.take(_CALL, "only Keras 3 on its tensorflow back end is supported")
            return plain_fit(self, *args, **kwargs)
        from trainback._adapters.keras import fit as recorded  # It imports TensorFlow.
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
        state = "the model, the optimizer, the metrics, Keras's own callbacks"
        claim.announce(take_over(run).loop.launch, "a batch", state)
        return recorded.fit(run, self, *args, **kwargs)

    keras.Model.fit = fit
