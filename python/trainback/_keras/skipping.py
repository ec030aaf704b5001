"""Skips batches of a tf.data.Dataset without making them.

Its own skip() parses and batches every element that it passes over. Here the skip moves upstream
through the last stages, as far as those give one result for each input, or for each batch of them.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops


def skipped(dataset: Any, count: int) -> Any:
    """For a dataset whose functions keep no state."""
    kind = type(dataset).__name__
    if kind == "_PrefetchDataset":
        return skipped(dataset._input_dataset, count).prefetch(dataset._buffer_size)
    if kind == "_OptionsDataset":
        return skipped(dataset._input_dataset, count).with_options(dataset.options())
    if kind in ("_BatchDataset", "_ParallelBatchDataset"):
        inner = skipped(dataset._input_dataset, count * int(dataset._batch_size))
        return inner.batch(dataset._batch_size, dataset._drop_remainder)
    if kind in ("_MapDataset", "_ParallelMapDataset") and dataset._preserve_cardinality:
        return _mapped_like(dataset, skipped(dataset._input_dataset, count))
    return dataset.skip(count)


def _mapped_like(stage: Any, inner: Any) -> Any:
    """With the function as it was traced: tracing it again would run the script's code again."""
    function = stage._map_func.function
    shared = {
        "input_dataset": inner._variant_tensor,
        "other_arguments": function.captured_inputs,
        "f": function,
        "preserve_cardinality": True,
        **stage._common_args,
    }
    if hasattr(stage, "_num_parallel_calls"):
        calls = {"num_parallel_calls": stage._num_parallel_calls}
        variant = tf.raw_ops.ParallelMapDatasetV2(**shared, **calls, deterministic="true")
    else:
        variant = tf.raw_ops.MapDataset(**shared)
    return dataset_ops._VariantDataset(variant, stage.element_spec)
