import os

import pytest
import torch
from gpu_scripts import DEVICE

os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"


@pytest.fixture(autouse=True)
def device():
    if DEVICE == "cuda" and torch.cuda.device_count() == 0:
        pytest.skip("needs a GPU")
