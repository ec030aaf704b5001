"""Portable PyTorch: its operators on the CPU, with the same bits on every processor."""

from trainback._adapters.torch.portable import (  # noqa: F401  Each adds its operators to the table.
    attention,
    convolution,
    dispatch,
    draws,
    embeddings,
    factorizations,
    guards,
    losses,
    norms,
    optimizers,
    pointwise,
    products,
    reductions,
    resampling,
    surroundings,
)

# Changes whenever a program would give other bits. A run stores it.
VERSION = 1

is_installed = dispatch.is_installed


def install() -> None:
    """For all threads, and for the rest of the process."""
    if not is_installed():
        surroundings.fix()
        dispatch.install()
