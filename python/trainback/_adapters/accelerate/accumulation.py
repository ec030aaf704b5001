"""What an Accelerator keeps for a prepared optimizer: its count of batches, and its loss scaler.

They are saved with the optimizer, since a script has no reason to track the Accelerator.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer

from trainback._adapters.accelerate import private_api
from trainback._adapters.torch import state
from trainback._interface.state import Accessor
from trainback._state.tree import Incidental

_KEY = "@accelerator"
_owners: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()


def accessor_for(value: object) -> Accessor | None:
    plain = state.accessor_for(value) if isinstance(value, AcceleratedOptimizer) else None
    if plain is None:
        return None

    def restore(optimizer: Any, saved: dict[str, Any]) -> None:
        own = saved.pop(_KEY, None)
        plain.restore(optimizer, saved)
        if own:
            _restore(optimizer, own)

    def capture(optimizer: Any) -> Any:
        return plain.capture(optimizer) | {_KEY: Incidental(_capture(optimizer))}

    return plain._replace(capture=capture, restore=restore)


def _accelerator_of(optimizer: Any) -> Any:
    """None where it counts nothing. An optimizer has no reference to the one that prepared it."""
    if optimizer.gradient_state.num_steps > 1 and optimizer not in _owners:
        holders = gc.get_referrers(Accelerator, *Accelerator.__subclasses__())
        for it in (it for it in holders if issubclass(type(it), Accelerator)):
            if optimizer in private_api.prepared_optimizers(it):
                _owners[optimizer] = weakref.ref(it)
        _owners.setdefault(optimizer, lambda: None)
    return _owners[optimizer]() if optimizer in _owners else None


def _capture(optimizer: Any) -> dict[str, Any]:
    return {
        "count": getattr(_accelerator_of(optimizer), "step", 0),
        "syncs": optimizer.gradient_state.sync_gradients,
        "scaler": optimizer.scaler.state_dict() if optimizer.scaler else None,
    }


def _restore(optimizer: Any, saved: dict[str, Any]) -> None:
    if accelerator := _accelerator_of(optimizer):
        accelerator.step = saved["count"]
    optimizer.gradient_state.sync_gradients = saved["syncs"]
    if optimizer.scaler and saved["scaler"]:
        optimizer.scaler.load_state_dict(saved["scaler"])
