"""Loaders with the documented options of datasets, Accelerate and torchdata. Rows are numbers."""

import random

import datasets
import numpy as np
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from datasets.distributed import split_dataset_by_node
from torch.utils import data
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

SIZE = 22
WORKERS = {"num_workers": 2}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}


def rows(start=0, count=SIZE):
    table = datasets.Dataset.from_dict({"x": [float(start + it) for it in range(count)]})
    return table.to_iterable_dataset(num_shards=4)


def shuffled():
    return rows().shuffle(seed=1, buffer_size=6)


def noise():
    return (random.random() + np.random.random() + torch.rand(()).item()) / 8


def packed(batch):
    return {"x": [a + b / 64 for a, b in zip(batch["x"][::2], batch["x"][1::2], strict=False)]}


def generated(shards):
    for shard in shards:
        left = 0.0
        for at in range(shard, 2 * SIZE, len(shards) + 1):
            left += at
            if at % 3:
                yield {"x": left}


def mixed(**options):
    return datasets.interleave_datasets([shuffled(), rows(50, 9)], **options)


class Packer(data.IterableDataset):
    """Passes the stream's state_dict on as its own, and so leaves out what it carries over."""

    def __init__(self, stream):
        self.stream = stream
        self.state_dict, self.load_state_dict = stream.state_dict, stream.load_state_dict
        self.set_epoch = stream.set_epoch

    def __iter__(self):
        left = 0.0
        for row in self.stream:
            yield {"x": (left := left / 2 + row["x"])}


class Noisy(data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return {"x": index + noise()}


class Saving(data.IterableDataset):
    at = 0

    def __iter__(self):
        while self.at < SIZE // 2:
            self.at += 1
            yield {"x": self.at + noise()}
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


STREAMS = {
    "in order": lambda: DataLoader(rows(), 4),
    "in order, workers": lambda: DataLoader(rows(), 4, **WORKERS),
    "in order, persistent": lambda: DataLoader(rows(), 4, **PERSISTENT),
    "shuffled": lambda: DataLoader(shuffled(), 4),
    "shuffled, workers": lambda: DataLoader(shuffled(), 4, **WORKERS),
    "shuffled, persistent": lambda: DataLoader(
        shuffled().map(lambda it: {"x": it["x"] + noise()}).filter(lambda it: it["x"] > 3),
        4,
        **PERSISTENT,
    ),
    "random map": lambda: DataLoader(rows().map(lambda it: {"x": it["x"] + noise()}), 4),
    "interleaved": lambda: DataLoader(mixed(probabilities=[0.7, 0.3], seed=2), 4, **WORKERS),
    "all exhausted": lambda: DataLoader(mixed(stopping_strategy="all_exhausted"), 8),
    "packed by map": lambda: DataLoader(rows(0, 44).map(packed, batched=True, batch_size=7), 4),
    "from_generator": lambda: DataLoader(
        datasets.IterableDataset.from_generator(generated, gen_kwargs={"shards": [0, 1]}),
        4,
        **WORKERS,
    ),
    "packed by a generator": lambda: DataLoader(Packer(shuffled()), 4),
    "packed in order": lambda: DataLoader(Packer(rows()), 4),
    "skip and take": lambda: DataLoader(shuffled().skip(3).take(17), 4),
    "repeat": lambda: DataLoader(rows(0, 7).repeat(3), 4),
    "concatenated": lambda: DataLoader(datasets.concatenate_datasets([rows(0, 9), rows(9, 9)]), 4),
    "torch format": lambda: DataLoader(shuffled().with_format("torch"), 4, drop_last=True),
    "batch": lambda: DataLoader(rows().batch(4).with_format("torch"), None),
    "split by node": lambda: DataLoader(split_dataset_by_node(shuffled(), 1, 3), 2),
    "no loader": lambda: rows().batch(4).with_format("torch"),
    "no loader, shuffled": lambda: shuffled().batch(4).with_format("torch"),
}

STATEFUL = {
    "shuffled": lambda: StatefulDataLoader(Noisy(), 4, shuffle=True),
    "workers": lambda: StatefulDataLoader(Noisy(), 4, shuffle=True, **WORKERS),
    "persistent": lambda: StatefulDataLoader(Noisy(), 4, shuffle=True, **PERSISTENT),
    "distributed sampler": lambda: StatefulDataLoader(
        Noisy(), 4, sampler=StatefulDistributedSampler(Noisy(), 1, 0)
    ),
    "sampler in a plain loader": lambda: DataLoader(
        Noisy(), 4, sampler=StatefulDistributedSampler(Noisy(), 1, 0)
    ),
    "stream": lambda: StatefulDataLoader(rows(), 4),
    "shuffled stream": lambda: StatefulDataLoader(shuffled(), 4, **WORKERS),
    "persistent stream": lambda: StatefulDataLoader(shuffled(), 4, **PERSISTENT),
    "saving": lambda: StatefulDataLoader(Saving(), 2),
    "saving, workers": lambda: StatefulDataLoader(Saving(), 4, **WORKERS),
    "rare snapshots": lambda: StatefulDataLoader(Saving(), 4, snapshot_every_n_steps=3, **WORKERS),
}


def prepared(loader, skip=0, **options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    loader = accelerator.prepare(loader)
    return skip_first_batches(loader, skip) if skip else loader


def noisy(**settings):
    return DataLoader(Noisy(), 4, shuffle=True, **settings)


PREPARED = {
    "shuffled": lambda: prepared(noisy()),
    "workers": lambda: prepared(noisy(**WORKERS), non_blocking=True),
    "persistent": lambda: prepared(noisy(**PERSISTENT), even_batches=False),
    "seedable": lambda: prepared(noisy(), use_seedable_sampler=True, data_seed=5),
    "dispatch": lambda: prepared(noisy(), dispatch_batches=True),
    "split": lambda: prepared(noisy(drop_last=True), split_batches=True),
    "stateful": lambda: prepared(noisy(), use_stateful_dataloader=True),
    "stateful, workers": lambda: prepared(noisy(**WORKERS), use_stateful_dataloader=True),
    "stateful stream": lambda: prepared(
        DataLoader(shuffled(), 4, **WORKERS), use_stateful_dataloader=True
    ),
    "stateful, saving": lambda: prepared(
        DataLoader(Saving(), 4, **WORKERS), use_stateful_dataloader=True
    ),
    "stream": lambda: prepared(DataLoader(shuffled(), 4, **WORKERS)),
    "stream, no dispatch": lambda: prepared(DataLoader(rows(), 4), dispatch_batches=False),
    "saving stream": lambda: prepared(DataLoader(Saving(), 2)),
    "skipped": lambda: prepared(noisy(), skip=2),
    "skipped stream": lambda: prepared(DataLoader(shuffled(), 4), skip=2),
}

LOADERS = {
    f"{library}: {name}": make
    for library, each in (("datasets", STREAMS), ("torchdata", STATEFUL), ("accelerate", PREPARED))
    for name, make in each.items()
}


def set_epoch(loader, epoch):
    """As a script does. A prepared loader does it by itself."""
    if not hasattr(loader, "base_dataloader"):
        for part in (getattr(loader, "sampler", None), getattr(loader, "dataset", loader)):
            getattr(part, "set_epoch", int)(epoch)


def facts(loader, batch):
    """With what `accumulate` goes by."""
    is_last = hasattr(loader, "gradient_state") and loader.gradient_state.end_of_dataloader
    return [batch["x"].tolist(), is_last, noise()]
