"""What `record` has to know of TensorFlow's eager objects, beyond their variables."""

from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api


def is_function(value: Any) -> bool:
    return isinstance(value, tf.types.experimental.PolymorphicFunction)


def attributes_of(value: Any) -> dict[str, Any] | None:
    if is_function(value):
        return {"(wrapped)": value.python_function}  # Its closure may hold an optimizer.
    if isinstance(value, tf.train.Checkpoint):
        public = {name: it for name, it in vars(value).items() if not name.startswith("_")}
        # Else the first save() would make the counter, and a restart would lack it.
        return public | ({"save_counter": value.save_counter} if tf.executing_eagerly() else {})
    if isinstance(value, tf.Module):
        return {
            name: it for name, it in vars(value).items() if not private_api.is_bookkeeping(name)
        }
    return None


def parts_of(module: Any) -> dict[str, Any]:
    """The variables and modules that are its attributes, or lie in lists and dicts there."""
    found = {}
    for name, value in (attributes_of(module) or {}).items():
        for at, it in enumerate(_leaves_of(value)):
            if isinstance(it, tf.Variable | tf.Module):
                found[name if it is value else f"{name}[{at}]"] = it
    return found


def _leaves_of(value: Any) -> list[Any]:
    try:
        return list(tf.nest.flatten(value))
    except (TypeError, ValueError):  # A dict whose keys cannot be sorted.
        return []


def recipe_of(value: Any) -> dict[str, Any] | None:
    """For a variable that a module makes at its first call, or a variable's ref()."""
    if isinstance(value, private_api.reference_class()):
        return {"variable": value.deref()} if isinstance(value.deref(), tf.Variable) else None
    if not isinstance(value, tf.Variable) or not value.shape.is_fully_defined():
        return None
    name = value.name.rpartition(":")[0]
    form = {"shape": value.shape.as_list(), "dtype": value.dtype.name}
    return form | {"name": name, "trainable": value.trainable}


def make(kind: type, recipe: dict[str, Any]) -> Any:
    if kind is private_api.reference_class():
        return recipe["variable"].ref() if isinstance(recipe["variable"], tf.Variable) else None
    if not issubclass(kind, tf.Variable):
        return None
    first = tf.zeros([*map(int, recipe["shape"])], str(recipe["dtype"]))
    return tf.Variable(first, bool(recipe["trainable"]), name=str(recipe["name"]))
