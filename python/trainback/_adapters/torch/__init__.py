"""PyTorch."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "torch",
    1,
    f"{__name__}.adapter",
    variables=("ATEN_CPU_CAPABILITY",),
    value_kinds=("dtype", "device", "sparse"),
    portable=f"{__name__}.portable",
)
