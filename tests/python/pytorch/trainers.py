"""Checks a trainer's script both ways: given a Run, and as `trainback record` has it run."""

import contextlib
import functools
import os

import lightning.pytorch as pl
import transformers
from support import expect_exact_resumes
from unasked import expect_plain_result, recording

from trainback._adapters.lightning import unasked as for_lightning
from trainback._adapters.torch.data import passes
from trainback._adapters.transformers import unasked as for_transformers

EVERY_SNAPSHOT = bool(os.environ.get("TRAINBACK_SLOW_TESTS"))


class _Reader:
    def next_batch(self, source):
        return source.read().value


@contextlib.contextmanager
def _record(adapter, module, method, folder, every=1):
    passes.watch(_Reader())
    try:
        with recording(folder, adapter, module, module.Trainer, method, every):
            yield
    finally:
        passes.unwatch()


record_transformers = functools.partial(_record, for_transformers, transformers.trainer, "train")
record_lightning = functools.partial(_record, for_lightning, pl, "fit")


def expect_exact_both_ways(folder, record, train, steps):
    """`train(run)` leaves trainback out if it is given None."""
    steps = None if EVERY_SNAPSHOT else steps
    expect_exact_resumes(folder / "asked", train, steps)
    expect_plain_result(folder / "unasked", record, lambda: train(None), steps=steps)
