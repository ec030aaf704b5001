"""Records tf_keras's Model.fit in a script that knows nothing of trainback."""

import functools
from typing import Any

from trainback._interface.trainers import Claim

_CALL = "tf_keras's Model.fit"


def take_over_calls(tf_keras: Any, claim: Claim) -> None:
    from trainback._adapters.tf_keras import private_api

    for kind in (tf_keras.Model, private_api.graph_mode_model()):
        kind.fit = _recorded(kind.fit, claim)


def _recorded(plain_fit: Any, claim: Claim) -> Any:
    @functools.wraps(plain_fit)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        from trainback._adapters.tf_keras import fit as recorded
        from trainback._run import take_over

        try:
            given = recorded.arguments_of(self, *args, **kwargs)
        except TypeError:
            return plain_fit(self, *args, **kwargs)
        if (run := claim.take(_CALL, recorded.obstacle_in(self, given))) is None:
            return plain_fit(self, *args, **kwargs)
        state = "the model, the optimizer, the metrics, the callbacks"
        claim.announce(take_over(run).loop.launch, "a batch", state)
        return recorded.fit(run, self, *args, **kwargs)

    return fit
