"""Every private name of Keras that trainback uses."""

import sys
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
_direct_assign = _attribute("_direct_assign", Callable)
_dataset_spec = _attribute("_distributed_dataset.element_spec")
_OWN_VARIABLES = [
    _attribute(it, list)
    for it in ("_trainable_variables", "_non_trainable_variables", "_seed_generators")
]
_DATA = "keras.src.trainers.data_adapters"
array_adapter = _member(f"{_DATA}.array_data_adapter", "ArrayDataAdapter")
sample_weights_of_classes = _member(f"{_DATA}.data_adapter_utils", "class_weight_to_sample_weights")
_EPOCH_ITERATORS = {
    backend: _member(f"keras.src.backend.{backend}.trainer", f"{name}EpochIterator")
    for backend, name in (("tensorflow", "TF"), ("jax", "JAX"), ("torch", "Torch"))
}


def own_variables(layer: Any) -> list[Any]:
    """Its weights and seed generators, without those of the layers within."""
    return [it for group in _OWN_VARIABLES for it in group(layer)]


def is_tracking_container(value: Any) -> bool:
    """Whether it is what a layer puts in the place of a list or a dict that it is given."""
    return type(value).__module__ == "keras.src.utils.tracking"


def assign_unchecked(variable: Any, value: Any) -> None:
    _direct_assign(variable)(value)


def note_shardings(model: Any) -> None:
    """As fit does in the versions whose step reads them from the model."""
    getattr(model, "_record_training_state_sharding_spec", lambda: None)()


def on_jax_devices(batch: Any, otherwise: Callable[[Any], Any]) -> Any:
    trainer = sys.modules["keras.src.backend.jax.trainer"]
    return getattr(trainer, "_data_to_jax_arrays_on_devices", otherwise)(batch)


def epoch_iterator(model: Any, **arguments: Any) -> Any:
    if (backend := keras.backend.backend()) == "tensorflow":
        arguments["distribute_strategy"] = model.distribute_strategy
    return _EPOCH_ITERATORS[backend]()(**arguments)


def is_before_3_16() -> bool:
    return tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


def spec_of_only_graph(iterator: Any) -> Any:
    """Before 3.16, fit on TensorFlow reads a batch within its graph, which so has the shapes of the
    dataset. Later it has those of the batches, and this is None."""
    return _dataset_spec(iterator) if is_before_3_16() else None


def reads_ahead() -> bool:
    """Whether fit takes batches before their steps, as it does on JAX in older versions, and in
    any for an accelerator."""
    if keras.backend.backend() != "jax":
        return False
    is_older = hasattr(_EPOCH_ITERATORS["jax"](), "_prefetch_numpy_iterator")
    return is_older or sys.modules["jax"].default_backend() != "cpu"


def build_from(model: Any, iterator: Any) -> None:
    (getattr(model, "_maybe_symbolic_build", None) or symbolic_build(model))(iterator=iterator)


def wait_for(callbacks: Any) -> None:
    """Keras may call them on other threads. Older versions do not."""
    getattr(callbacks, "_flush_futures", lambda: None)()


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


# A stored run's digests cover these attributes of callbacks, so the table never changes. All others
# are found by their changes, and stay out of the digest.
FIELDS_IN_DIGEST = {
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
