"""Skips batches of a tf.data.Dataset without making them.

Its own skip() parses and batches every element that it passes over. Here the skip moves upstream
through the last stages, as far as those give one result for each input, or for each batch of them.
"""

from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._interface.private_names import VersionMismatch


def skipped(dataset: Any, count: int) -> Any:
    """For a dataset whose functions keep no state."""
    try:
        return _skipped_upstream(dataset, count)
    except VersionMismatch:
        return dataset.skip(count)


def _skipped_upstream(stage: Any, count: int) -> Any:
    kind = private_api.kind_of_stage(stage)
    if kind is None or ("map" in kind and not private_api.preserves_cardinality(stage)):
        return stage.skip(count)
    size = int(private_api.batch_size(stage)) if kind == "batch" else 1
    inner = skipped(private_api.input_dataset(stage), count * size)
    if kind == "prefetch":
        return inner.prefetch(int(private_api.buffer_size(stage)))
    if kind == "options":
        return inner.with_options(stage.options())
    if kind == "batch":
        return inner.batch(size, private_api.drop_remainder(stage))
    return _mapped_like(stage, inner, is_parallel=kind == "parallel map")


def _mapped_like(stage: Any, inner: Any, is_parallel: bool) -> Any:
    """With the function as it was traced: tracing it again would run the script's code again."""
    function = private_api.map_function(stage)
    shared = {
        "input_dataset": private_api.variant_tensor(inner),
        "other_arguments": function.captured_inputs,
        "f": function,
        "preserve_cardinality": True,
        **private_api.output_arguments(stage),
    }
    if is_parallel:
        calls = {"num_parallel_calls": private_api.parallel_calls(stage)}
        variant = tf.raw_ops.ParallelMapDatasetV2(**shared, **calls, deterministic="true")
    else:
        variant = tf.raw_ops.MapDataset(**shared)
    return private_api.variant_dataset()(variant, stage.element_spec)
