"""JAX: its arrays, keys and pytrees, which cover Optax and Flax's linen."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework(
    "jax",
    10,
    f"{__name__}.adapter",
    variables=("JAX_DEFAULT_MATMUL_PRECISION", "JAX_ENABLE_X64", "JAX_PLATFORMS"),
)
