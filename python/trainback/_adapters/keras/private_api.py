"""Every private name of Keras that trainback uses."""

from collections.abc import Callable
from typing import Any

import keras

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("keras")
_attribute, _member = _names.attribute, _names.member

distribute_strategy = _attribute("_distribute_strategy")
symbolic_build = _attribute("_symbolic_build", Callable)
metrics_or_logs = _attribute("_get_metrics_result_or_logs", Callable)
all_layers = _attribute("_flatten_layers", Callable)
inner_layers = _attribute("_layers", list)
learning_rate = _attribute("_learning_rate")  # The schedule itself, where there is one.
array_adapter = _member("keras.src.trainers.data_adapters.array_data_adapter", "ArrayDataAdapter")
_epoch_iterator = _member("keras.src.backend.tensorflow.trainer", "TFEpochIterator")


def validation_iterator(model: Any, arguments: dict[str, Any], steps: int | None) -> Any:
    strategy = model.distribute_strategy
    return _epoch_iterator()(strategy, **arguments, steps_per_epoch=steps, shuffle=False)


def evaluate_with(model: Any, iterator: Any, **arguments: Any) -> Any:
    """As fit does, which keeps one iterator for all its epochs."""
    model._eval_epoch_iterator = iterator
    try:
        return model.evaluate(**arguments, _use_cached_eval_dataset=True)
    finally:
        del model._eval_epoch_iterator


def is_limited_or_resumed(model: Any, callbacks: Any) -> bool:
    """Whether something beside fit's arguments decides where it starts or ends."""
    limits = (
        getattr(keras.config, it, lambda: None)() for it in ("max_epochs", "max_steps_per_epoch")
    )
    listed = getattr(callbacks, "callbacks", None) or keras.tree.flatten(callbacks)
    restores = any(isinstance(it, keras.callbacks.BackupAndRestore) for it in listed)
    return any(limits) or restores or bool(getattr(model, "_initial_epoch", None))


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
