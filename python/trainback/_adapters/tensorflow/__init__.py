"""TensorFlow: its tensors, variables, generators and tf.data."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "tensorflow",
    2,
    f"{__name__}.adapter",
    variables=(
        "TF_DETERMINISTIC_OPS",
        "TF_ENABLE_ONEDNN_OPTS",
        "TF_NUM_INTEROP_THREADS",
        "TF_NUM_INTRAOP_THREADS",
    ),
    loads_early=True,
)
