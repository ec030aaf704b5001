"""The settings that make PyTorch's kernels repeat their bits."""

import os

import torch

from trainback._adapters.torch import private_api


def turn_on() -> None:
    """Attention on a GPU has a deterministic backward pass only in the strict mode, in which an
    operation that has no such kernel raises. On the CPU, a warning gives the same bits."""
    # Unlike is_available(), counting does not start the driver, after which no fork could use it.
    private_api.use_deterministic_algorithms(not is_strict() and torch.cuda.device_count() == 0)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    # Else Inductor chooses by timing between kernels that sum in different orders.
    os.environ["TORCHINDUCTOR_DETERMINISTIC"] = "1"
    private_api.stop_timing_kernels()


def is_strict() -> bool:
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return bool(torch.are_deterministic_algorithms_enabled() and not only_warns)


def is_on() -> bool:
    return not torch.cuda.is_initialized() or (is_strict() and not torch.backends.cudnn.benchmark)
