"""tf_keras, which is Keras 2 as a package of its own: its layers, its optimizers and fit."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "tf_keras",
    20,
    f"{__name__}.adapter",
    variables=("TF_USE_LEGACY_KERAS",),
    fits="a tf_keras model",
    trainer_modules=("tf_keras",),
    unasked=f"{__name__}.unasked",
    loads_early=True,
)
