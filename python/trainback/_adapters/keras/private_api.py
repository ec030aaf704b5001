"""Every private name of Keras that trainback uses."""

from collections.abc import Callable
from typing import Any

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("keras")
_attribute, _member = _names.attribute, _names.member

distribute_strategy = _attribute("_distribute_strategy")
symbolic_build = _attribute("_symbolic_build", Callable)
metrics_or_logs = _attribute("_get_metrics_result_or_logs", Callable)
all_layers = _attribute("_flatten_layers", Callable)
inner_layers = _attribute("_layers", list)
learning_rate = _attribute("_learning_rate")  # The schedule itself, where there is one.

# What Keras's callbacks carry from one epoch to the next.
CALLBACK_FIELDS = {
    "EarlyStopping": ("wait", "best", "best_epoch", "best_weights", "stopped_epoch"),
    "ReduceLROnPlateau": ("wait", "best", "cooldown_counter"),
    "ModelCheckpoint": ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    "History": ("epoch", "history"),
}


def callback_field(callback: Any, name: str) -> Any:
    # Some versions set `best` only when they first compare a score.
    return getattr(callback, name, None) if name == "best" else _attribute(name)(callback)


_GLOBAL_STATE = "keras.src.backend.common.global_state"
_SEED_GENERATOR = "global_seed_generator"
_get_global = _member(_GLOBAL_STATE, "get_global_attribute")
_set_global = _member(_GLOBAL_STATE, "set_global_attribute")
_make_seed_generator = _member("keras.src.random.seed_generator", _SEED_GENERATOR)


def seed_generator_if_made() -> Any:
    _make_seed_generator()  # Only checks that Keras still has a generator of that name.
    return _get_global()(_SEED_GENERATOR)


def set_seed_generator(generator: Any) -> None:
    _set_global()(_SEED_GENERATOR, generator)
