"""The CPU as a GPU: trainback is told that the script's tensors are on a device.

A copy from it holds garbage until it has been waited for, or until the device has caught up.
"""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

import trainback
from trainback._adapters.torch import devices

PACKAGE = str(Path(trainback.__file__).parent)
SYNCING = {
    *("item", "tolist", "numpy", "cpu", "to", "equal", "allclose", "nonzero", "is_nonzero"),
    *("__bool__", "__float__", "__int__", "__index__", "__array__", "__dlpack__", "__repr__"),
}


class StandIn(devices.Link):
    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.name = "cuda:0"
        self.syncs = []  # The calls of trainback's that would have waited for a real device.
        self.downloaded = self.downloaded_aside = self.uploaded = 0  # In bytes.
        self.is_broken = False
        self._queue, self._done, self._turn_began = [], 0, 0
        self._host, self._is_aside = {}, False

    def host_buffer(self, size):
        buffer = torch.full([size], 0xFF, dtype=torch.uint8)
        self._host[buffer.untyped_storage().data_ptr()] = buffer
        return buffer

    def holds(self, tensor):
        is_dense = tensor.layout == torch.strided
        return not is_dense or tensor.untyped_storage().data_ptr() not in self._host

    def download(self, source, target):
        assert not self.holds(target)
        self._queue.append((source.clone(), target))
        self.downloaded += source.nbytes
        self.downloaded_aside += source.nbytes * self._is_aside

    def upload(self, tensor):
        self.uploaded += tensor.nbytes
        return tensor.clone()

    def mark(self):
        end = len(self._queue)

        def is_done():
            if self.is_broken:
                raise RuntimeError("device-side assert triggered")
            return self._done >= end

        return is_done

    def wait(self, is_done):
        if not is_done():
            self.syncs.append("wait")
        while not is_done():
            self._run_to(self._done + 1)

    @contextlib.contextmanager
    def side_stream(self):
        self._is_aside = True
        yield
        self._is_aside = False

    def stay_behind(self):
        """Call in each step. The device then lags by more than a step, and by less than two."""
        self._run_to(self._turn_began)
        self._turn_began = len(self._queue)

    def catch_up(self):
        self._run_to(len(self._queue))

    def _run_to(self, end):
        for source, target in self._queue[self._done : end]:
            target.copy_(source)
        self._done = max(self._done, end)


class _Watch(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(getattr(function, "__self__", function), "__name__", "")
        name = name if name == "is_cpu" else getattr(function, "__name__", "")
        is_asked = (name == "is_cpu" or name in SYNCING) and torch.is_tensor(args[0])
        if is_asked and _is_called_by_trainback() and self._device.holds(args[0]):
            if name == "is_cpu":
                return False
            self._device.syncs.append(name)
        return function(*args, **(kwargs or {}))


def _is_called_by_trainback():
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(str(Path(torch.__file__).parent)):
        frame = frame.f_back
    file = frame.f_code.co_filename  # A generator's state is on the host, whatever its device.
    return file.startswith(PACKAGE) and not file.endswith("torch/generators.py")


@contextlib.contextmanager
def installed():
    device = StandIn()
    with (
        mock.patch.object(devices, "_links", {device.device: device}),
        mock.patch.object(devices, "link_named", lambda _: device),
        _Watch(device),
    ):
        yield device


def batches(count, rows=4, width=3):
    """They have gaps, since the extension would read dense ones straight from the CPU."""
    values = torch.randn(count, rows, 2 * width, generator=torch.Generator().manual_seed(1))
    return list(values[..., ::2])
