"""Runs a trainer in this process as `trainback record` has it run."""

import contextlib
import random

import numpy as np
import pytest
from support import cut_back

import trainback
from trainback._interface.trainers import Claim
from trainback._loop.launch import Launch


@contextlib.contextmanager
def recording(folder, adapter, module, owner, method, every=1):
    """`adapter` takes over `owner.method` of the framework's `module`."""
    runs = [trainback.Run(folder, every=every, keep_streams=True)]
    with pytest.MonkeyPatch.context() as patch, runs[0]:
        patch.setattr(Launch, "unasked", True)
        patch.setattr(owner, method, getattr(owner, method))
        adapter.take_over_calls(module, Claim(lambda: runs.pop() if runs else None))
        yield


def later_draws():
    return random.random(), np.random.rand()


def expect_plain_result(folder, record, train, stride=1, steps=None):
    """Recorded, and resumed from `steps` or from every `stride`th snapshot, `train()` gives what it
    does alone."""
    expected = train()
    with record(folder / "whole"):
        assert train() == expected
    saved = trainback.open(folder / "whole").snapshots
    assert len(saved) > 3
    for step in saved[::-stride] if steps is None else {saved[it] for it in steps}:
        with record(cut_back(folder / "whole", step, folder / f"at{step}")):
            assert train() == expected, step
