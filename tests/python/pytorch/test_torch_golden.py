"""The PyTorch runs that a release stored resume and replay to the same bits."""

from golden import expect_resumes_and_replays
from torch_support import torchrun


def test_one_process(tmp_path):
    expect_resumes_and_replays("torch", "torch_loop.py", tmp_path, 4, 12)


def test_two_ranks(tmp_path):
    expect_resumes_and_replays("ddp", "torch_loop.py", tmp_path, 4, 12, launcher=torchrun(2))
