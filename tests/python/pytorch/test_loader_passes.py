"""A script's own passes over its DataLoaders: the same draws as ever, and a jump to any place."""

import gc
import multiprocessing
import os
import random
import signal
import threading

import numpy as np
import pytest
import torch
from support import IS_THOROUGH
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    WeightedRandomSampler,
    get_worker_info,
)

from trainback._adapters.torch.adapter import ADAPTER
from trainback._adapters.torch.data import passes
from trainback._base.errors import blame_of
from trainback._sources import replayable
from trainback._sources.frozen import PlainAttributes
from trainback._sources.generator_states import GeneratorStates
from trainback._state import tree

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SIZE = 22
MODULES_OWN = np.random.default_rng(0)


class Listener:
    def next_batch(self, source):
        upcoming = source.upcoming()
        self.batch = source.read()
        if not isinstance(source.loader.dataset, IterableDataset):
            assert indices_of(upcoming) == indices_of(self.batch.records)
        return self.batch.value


@pytest.fixture
def watch():
    listener = Listener()
    yield lambda: ADAPTER.watch_passes(listener) or listener
    passes.unwatch()


def indices_of(records):
    return [it.index for it in records.origins()]


def noise():
    return [torch.rand(1).item(), np.random.normal(), random.gauss(0, 1)]


class Augmented(Dataset):
    def __init__(self, size=SIZE):
        self.size, self.epoch, self.own = size, 0, random.Random(5)
        self.reads = multiprocessing.get_context("spawn").Value("i", 0)
        self.late = None

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        with self.reads.get_lock():
            self.reads.value += 1
        worker = [0, 0, 0]
        if info := get_worker_info():
            assert info.dataset is self
            self.late = self.late or np.random.default_rng(info.seed)
            worker = [info.id, info.seed % 1000, self.late.random()]
        drawn = [*noise(), self.own.random(), MODULES_OWN.random()]
        return torch.tensor([index, self.epoch, *drawn, *worker], dtype=torch.float64)


class Stream(IterableDataset):
    def __iter__(self):
        waiting = []
        for index in range(SIZE // 2):
            waiting.append(index + random.random())
            if len(waiting) > 3:
                yield torch.tensor([waiting.pop(np.random.randint(4)), *noise()])


class Counting(IterableDataset):
    at = 0

    def __iter__(self):
        while self.at < SIZE:
            self.at += 1
            yield torch.tensor([self.at, *noise()])
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Lazy:
    """Each index depends on all the draws before it."""

    def __iter__(self):
        left = list(range(SIZE))
        while left:
            draw = random.randrange(99) + np.random.randint(99) + int(torch.randint(99, ()))
            yield left.pop(draw % len(left))


class Buckets:
    def __init__(self):
        self.batches, self.passes = [list(range(at, at + 3)) for at in range(0, 18, 3)], 0

    def __iter__(self):
        self.passes += 1
        random.shuffle(self.batches)
        return (batch[self.passes % 2 :] for batch in self.batches)


class Doubling(DataLoader):
    def __iter__(self):
        self.inner = super().__iter__()
        return self.inner


def reseed(worker):
    info = get_worker_info()
    info.dataset.own = random.Random(info.seed + worker)
    np.random.seed(info.seed % 2**32)


def loader_of(data=Augmented, kind=DataLoader, **settings):
    def make(**more):
        made = {
            k: it() if k.endswith(("sampler", "generator")) else it for k, it in settings.items()
        }
        size = {} if "batch_sampler" in made else {"batch_size": 3}
        return kind(data(), **(size | made | more))

    return make


LOADERS = {
    "in order": loader_of(),
    "shuffled": loader_of(shuffle=True, drop_last=True, worker_init_fn=reseed),
    "generator": loader_of(shuffle=True, generator=lambda: torch.Generator().manual_seed(3)),
    "lazy": loader_of(sampler=Lazy),
    "buckets": loader_of(batch_sampler=Buckets),
    "weighted": loader_of(sampler=lambda: WeightedRandomSampler(range(1, SIZE), 17)),
    "distributed": loader_of(sampler=lambda: DistributedSampler(range(SIZE), 2, 1)),
    "unbatched": loader_of(lambda: Augmented(7), shuffle=True, batch_size=None),
    "subclass": loader_of(kind=Doubling, shuffle=True),
    "stream": loader_of(Stream),
    "stream with state": loader_of(Counting),
}
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 3, "prefetch_factor": 1, "persistent_workers": True},
}


def start_script(make, workers):
    torch.manual_seed(1), np.random.seed(2), random.seed(3)
    MODULES_OWN.bit_generator.state = np.random.default_rng(0).bit_generator.state
    return make(**workers)


def stored(value):
    return tree.SavedState(tree.encode({"@it": value}).copy()).read("@it")


class Snapshots:
    """Saves and restores what `record` does around a pass."""

    def __init__(self, loader):
        self.loader, self.workers = loader, ADAPTER.between_passes(loader)
        parts = [loader.dataset, loader.sampler, loader.batch_sampler]
        self.generators = GeneratorStates({"data": loader.dataset, "own": loader.generator})
        self.attributes = PlainAttributes([(it, 1 << 20) for it in parts])
        self.first = self.attributes.freeze()

    def take(self, iterator):
        return stored(
            {
                "generators": self.generators.get(),
                "attributes": self.attributes.changes(self.first, self.attributes.freeze()),
                "workers": self.workers and self.workers.capture(self.loader),
                "position": None if iterator is None else ADAPTER.pass_of(iterator).position(),
            }
        )

    def restore(self, saved):
        iterator = saved["position"] and iter(self.loader)
        for is_first in (True, False):
            self.attributes.apply(saved["attributes"])
            self.generators.set(saved["generators"])
            if self.workers:
                self.workers.restore(self.loader, saved["workers"])
            if iterator is not None and is_first:
                assert ADAPTER.pass_of(iterator).resume(saved["position"]) == []
        return iterator


def train(loader, seen, at=None, epoch=0, iterator=None, taken=0):
    """Three passes, of which the second is left early. `at` is called wherever it could stop."""
    for epoch in range(epoch, 3):  # noqa: B020
        if iterator is None:
            at and at(epoch, None, 0)
            loader.dataset.epoch, taken = epoch, 0
            getattr(loader.sampler, "set_epoch", int)(epoch)
            iterator = iter(loader)
        while (epoch, taken) != (1, 2):
            at and at(epoch, iterator, taken)
            if (batch := next(iterator, None)) is None:
                at and at(epoch, iterator, taken)
                break
            seen.append((batch.tolist(), noise()))
            taken += 1
        iterator = None
    return seen


CASES = [
    (name, workers)
    for name in LOADERS
    for workers in WORKERS
    if workers == "none" or name in ("shuffled", "lazy", "stream")
] + [("generator", "persistent"), ("buckets", "two"), ("unbatched", "two")]


@pytest.mark.parametrize(("name", "workers"), CASES)
def test_draws_are_the_plain_loaders_and_resume_anywhere(watch, name, workers):
    expected = train(start_script(LOADERS[name], WORKERS[workers]), [])
    watch()
    loader, seen, places = start_script(LOADERS[name], WORKERS[workers]), [], []
    snapshots = Snapshots(loader)

    def save(epoch, iterator, taken):
        places.append((len(seen), epoch, taken, snapshots.take(iterator)))

    assert train(loader, seen, save) == expected
    stride = 1 if workers == "none" or IS_THOROUGH else 5
    for count, epoch, taken, saved in places[len(name) % stride :: stride]:
        loader = start_script(LOADERS[name], WORKERS[workers])
        iterator = Snapshots(loader).restore(saved)
        assert train(loader, [], None, epoch, iterator, taken) == expected[count:], (epoch, taken)


def test_a_resumed_pass_can_be_saved_and_resumed_again(watch):
    make, workers = LOADERS["lazy"], WORKERS["persistent"]
    expected = train(start_script(make, workers), [])
    watch()
    loader = start_script(make, workers)
    snapshots, iterator = Snapshots(loader), iter(loader)
    for taken in range(4):
        assert (next(iterator).tolist(), noise()) == expected[taken]
        saved, loader = snapshots.take(iterator), start_script(make, workers)
        snapshots = Snapshots(loader)
        iterator = snapshots.restore(saved)
    assert train(loader, [], None, 0, iterator, 4) == expected[4:]


def test_spawned_workers(watch):
    workers = {"num_workers": 1, "persistent_workers": True}
    expected = train(start_script(LOADERS["shuffled"], workers), [])
    watch()
    loader = start_script(LOADERS["shuffled"], workers)
    snapshots, places = Snapshots(loader), []
    train(loader, [], lambda _, iterator, __: places.append(snapshots.take(iterator)))
    loader = start_script(LOADERS["shuffled"], workers | {"multiprocessing_context": "spawn"})
    Snapshots(loader).restore(places[10])
    assert train(loader, [], None, 1) == expected[7:]


@pytest.mark.parametrize("workers", [0, 2])
def test_resuming_reads_no_earlier_batch(watch, workers):
    watch()
    make = loader_of(lambda: Augmented(600), shuffle=True)
    loader = start_script(make, {"num_workers": workers})
    snapshots, iterator = Snapshots(loader), iter(loader)
    for _ in range(151):
        next(iterator)
    saved, expected = snapshots.take(iterator), next(iterator)
    loader = start_script(make, {"num_workers": workers})
    iterator = Snapshots(loader).restore(saved)
    assert ADAPTER.pass_of(iterator).remaining() == 49
    assert next(iterator).equal(expected)
    assert loader.dataset.reads.value <= 3 * (1 + 5 * workers)


def test_other_data_is_reported(watch):
    watch()
    iterator = iter(DataLoader(range(20), 2, shuffle=True))
    next(iterator)
    position = stored(ADAPTER.pass_of(iterator).position())

    def changes(*args, **settings):
        return ADAPTER.pass_of(iter(DataLoader(range(20), *args, **settings))).resume(position)

    assert changes(4, shuffle=True) == ["the batch size was 2 and is now 4"]
    assert changes(2, True, num_workers=1) == ["the number of workers was 0 and is now 1"]
    assert "other batches" in changes(2)[0]


def test_a_sampler_that_needs_forgotten_draws_is_reported(watch, monkeypatch):
    monkeypatch.setattr(replayable, "_FIRST_KEPT", 2)
    monkeypatch.setattr(replayable, "_LAST_KEPT", 1)
    watch()
    iterator = iter(start_script(LOADERS["lazy"], {}))
    for _ in range(6):
        next(iterator), noise()
    position = stored(ADAPTER.pass_of(iterator).position())
    assert "other batches" in ADAPTER.pass_of(iterator).resume(position)[0]


class Faulty(Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 22 and self.fault == "raises":
            raise KeyError("no such sample")
        if index == 22 and self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.rand(3 if index == 22 and self.fault else 2)


def blamed_samples(error):
    blame = blame_of(error)
    return [indices_of(blame.records)[row] for row in blame.rows]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("fault", ["raises", "misshapen"])
def test_an_error_is_the_plain_one_and_names_its_sample(watch, fault, workers):
    def read():
        torch.manual_seed(0)
        iterator = iter(DataLoader(Faulty(fault), 4, num_workers=workers))
        seen = [next(iterator).tolist() for _ in range(5)]
        with pytest.raises((KeyError, RuntimeError)) as caught:
            next(iterator)
        return caught.value, seen + [it.tolist() for it in iterator]

    plain, expected = read()
    watch()
    error, seen = read()
    assert (type(error), str(error)[-30:], seen) == (type(plain), str(plain)[-30:], expected)
    assert blamed_samples(error) == [22]


def test_a_workers_death_fails_the_batch_that_it_was_reading(watch):
    torch.manual_seed(0)
    expected = list(DataLoader(Faulty(None), 4, num_workers=2))
    watch()
    torch.manual_seed(0)
    iterator = iter(DataLoader(Faulty("dies"), 4, num_workers=2))
    assert all(next(iterator).equal(it) for it in expected[:5])
    with pytest.raises(RuntimeError, match="DataLoader worker") as caught:
        next(iterator)
    assert blamed_samples(caught.value) == [22]
    assert len(list(iterator)) == 4


def test_the_iterator_passes_for_pytorchs_and_its_workers_end_with_it(watch):
    loader = DataLoader(range(40), 4, num_workers=2)
    kind = type(iter(loader))
    listener = watch()
    gc.collect()
    gc.disable()
    try:
        before = set(multiprocessing.active_children())
        iterator = iter(loader)
        assert isinstance(iterator, kind) and iter(iterator) is iterator and len(iterator) == 10
        ADAPTER.pass_of(iterator).skip()
        assert next(iterator).tolist() == indices_of(listener.batch.records) == [4, 5, 6, 7]
        assert ADAPTER.batches_taken(iterator) == 2
        del iterator
        assert set(multiprocessing.active_children()) == before
        loader = DataLoader(range(40), 4, num_workers=2, persistent_workers=True)
        assert len(list(loader)) == 10
        del loader
        assert set(multiprocessing.active_children()) == before
    finally:
        gc.enable()


def test_other_threads_are_left_alone(watch):
    watch()
    found = []
    thread = threading.Thread(target=lambda: found.append(iter(DataLoader(range(4)))))
    thread.start()
    thread.join()
    assert ADAPTER.pass_of(found[0]) is None
