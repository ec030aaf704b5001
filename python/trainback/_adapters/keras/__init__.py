"""Keras 3: its objects and its fit, on TensorFlow, JAX and PyTorch."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "keras",
    3,
    f"{__name__}.adapter",
    variables=("KERAS_BACKEND",),
    fits="a Keras model",
    trainer_modules=("keras",),
    unasked=f"{__name__}.unasked",
)
