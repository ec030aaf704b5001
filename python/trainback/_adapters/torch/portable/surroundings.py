"""Fixes the choices that PyTorch and Python would otherwise make by the processor."""

import ctypes
import os
from typing import Any

import torch

from trainback import _core
from trainback._adapters.torch.portable import private_api
from trainback._base.importing import when_imported


def fix() -> None:
    _connect_kernels()
    _core.replace_math_library()
    # These are whole layers in one kernel. Without them, PyTorch calls the layers' operators.
    torch.backends.mkldnn.set_flags(False, _fp32_precision=None)
    torch.backends.mha.set_fastpath_enabled(False)
    private_api.allow_script_fusion()(False)
    # The mode is the calling thread's alone, so the results would follow the number of threads.
    # False is PyTorch's answer on a processor that lacks it.
    torch.set_flush_denormal(False)
    torch.set_flush_denormal = lambda mode: False
    torch.backends.cpu.get_cpu_capability = lambda: "DEFAULT"  # torchvision resizes by it.
    _leave_uncompiled()


def _connect_kernels() -> None:
    openmp = private_api.openmp()
    fork_join, max_threads = (
        ctypes.cast(getattr(openmp, name), ctypes.c_void_p).value or 0 if openmp else 0
        for name in ("GOMP_parallel", "omp_get_max_threads")
    )
    isa = os.environ.get("TRAINBACK_ISA") or None
    _core.ops.connect(torch.float32, torch.float64, torch.empty_like, fork_join, max_threads, isa)


def _leave_uncompiled() -> None:
    """torch.compile gives the function as it is, since Inductor writes kernels of its own."""

    def refuse(*_: Any, **__: Any) -> None:
        raise _core.Error("torch.compile is not portable: leave its stance at force_eager")

    private_api.inductor_class().__call__ = refuse
    # Loading the compiler takes seconds.
    when_imported(private_api.COMPILER, lambda: torch.compiler.set_stance("force_eager"))
