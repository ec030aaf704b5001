"""Every private name of TensorFlow that trainback uses."""

import random
import types
from collections.abc import Callable
from typing import Any

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("tensorflow")
_attribute, _member = _names.attribute, _names.member

is_op_determinism_enabled = _member(
    "tensorflow.python.framework.config", "is_op_determinism_enabled"
)

# Generators.

_random_ops = _member("tensorflow.python.ops", "stateful_random_ops", types.ModuleType)
_global_generator = _attribute("global_generator")
eager_context = _member("tensorflow.python.eager.context", "context")
eager_seed = _attribute("_seed")
eager_generator = _attribute("_rng", random.Random)  # It exists once there is a seed.


def global_generator_if_made() -> Any:
    """tf.random.get_global_generator() would make one, and so start TensorFlow."""
    return _global_generator(_random_ops())


# The stages of a tf.data.Dataset.

stage_inputs = _attribute("_inputs", Callable)
stage_functions = _attribute("_functions", Callable)
input_dataset = _attribute("_input_dataset")
buffer_size = _attribute("_buffer_size")
batch_size = _attribute("_batch_size")
drop_remainder = _attribute("_drop_remainder")
preserves_cardinality = _attribute("_preserve_cardinality", bool)
map_function = _attribute("_map_func.function")
parallel_calls = _attribute("_num_parallel_calls")
variant_tensor = _attribute("_variant_tensor")
output_arguments = _attribute("_common_args", dict)
variant_dataset = _member("tensorflow.python.data.ops.dataset_ops", "_VariantDataset", type)

_STAGES = {
    "_PrefetchDataset": "prefetch",
    "_OptionsDataset": "options",
    "_BatchDataset": "batch",
    "_ParallelBatchDataset": "batch",
    "_MapDataset": "map",
    "_ParallelMapDataset": "parallel map",
}


def kind_of_stage(stage: Any) -> str | None:
    """For the few kinds that a skip can pass through."""
    return _STAGES.get(type(stage).__name__)


def shuffles(stage: Any) -> bool:
    return any(it in type(stage).__name__ for it in ("Shuffle", "Random"))


def restarts_its_input(stage: Any) -> bool:
    """Whether it starts its input again, late, or only once."""
    words = "Repeat", "Concatenate", "Cache", "Directed", "Snapshot"
    return any(it in type(stage).__name__ for it in words)
