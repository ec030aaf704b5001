"""The rest of an epoch, shared out among another number of processes than began it."""

import copy
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler


class Reshard(NamedTuple):
    batch: int  # From this batch of the pass on,
    used: int | None  # the samples that follow as many of the whole order. None if all are used.


def samples_a_step(samplers: list[Any]) -> int | None:
    """On all ranks together, if the samplers are those whose order is known."""
    kinds = [getattr(type(it), "__iter__", None) for it in samplers]
    if kinds != [BatchSampler.__iter__, DistributedSampler.__iter__]:
        return None
    return int(samplers[0].batch_size * samplers[1].num_replicas)


def resharded_batches(samplers: list[Any], used: int | None) -> list[list[int]]:
    """This rank's. All ranks get as many, and no sample is repeated to fill the last."""
    if used is None:
        return []
    batches, sampler = samplers
    whole = copy.copy(sampler)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(sampler.dataset)
    rest, ranks = list(whole)[used:], sampler.num_replicas
    size = batches.batch_size * ranks
    steps = [rest[start : start + size] for start in range(0, len(rest), size)]
    if steps and batches.drop_last and len(steps[-1]) < size:
        steps.pop()
    if len(steps) > 1 and len(steps[-1]) < ranks:
        steps[-2:] = [steps[-2] + steps[-1]]
    # With fewer samples left than ranks, DDP still needs a batch on each.
    return [step[sampler.rank :: ranks] or [step[sampler.rank % len(step)]] for step in steps]
