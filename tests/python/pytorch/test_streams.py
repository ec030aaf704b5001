"""Data whose state lies out of sight: behind a state_dict, or deep in a dataset."""

import functools
import itertools
import random

import numpy as np
import pytest
import torch
from support import IS_THOROUGH, expect_exact_resumes
from torch.utils import data
from torch.utils.data import DataLoader

import trainback
from trainback._adapters.torch.data import passes
from trainback._sources import trail
from trainback._state import tree

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
MODULES_OWN = random.Random()


@pytest.fixture(autouse=True)
def short_trail(monkeypatch):
    monkeypatch.setattr(trail, "_STRIDE", 2)


class Counted(data.IterableDataset):
    at = 0

    def rows(self):
        while self.at < 24:
            self.at += 1
            print(self.at)
            yield self.at
        self.at = 0

    def __iter__(self):
        return self.rows()

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Buffered(Counted):
    """Its state_dict lacks the buffer."""

    def __iter__(self):
        buffer, rng = [], random.Random(1)
        for row in self.rows():
            buffer.append(row)
            if len(buffer) == 5:
                yield buffer.pop(rng.randrange(5))
        yield from buffer


class Unseeded(Counted):
    def __iter__(self):
        return (row + random.SystemRandom().random() for row in self.rows())


def reading(make, epochs=2, until=None):
    def train(run):
        trainback.seed(1)
        run.track(seen=(seen := []))
        seen += (np.asarray(it).tolist() for it in run.steps(make(), epochs, until=until))
        return seen

    return train


@pytest.mark.parametrize(
    "make",
    [Buffered, lambda: DataLoader(Buffered(), 2), lambda: DataLoader(Buffered(), 4, num_workers=2)],
)
def test_a_state_dict_that_is_not_whole_is_not_trusted(tmp_path, make, capsys):
    expect_exact_resumes(tmp_path, reading(make), [1, 7, 12, 20])
    assert "state_dict is incomplete" in capsys.readouterr().err


def test_a_whole_state_dict_spares_the_early_batches(tmp_path, capsys):
    with trainback.Run(tmp_path) as run:
        reading(Counted, until=19)(run)
    capsys.readouterr()
    with trainback.Run(tmp_path) as run:
        assert reading(Counted, 1)(run) == [*range(1, 25)]
    assert [*map(int, capsys.readouterr().out.split())] == [*range(17, 25)]


def test_data_that_does_not_repeat_itself_in_workers_stops_a_restart(tmp_path):
    def make():
        return DataLoader(Unseeded(), 2, num_workers=1)

    with trainback.Run(tmp_path) as run:
        reading(make, until=7)(run)
    with pytest.raises(trainback.Error, match="both from its state_dict and from the start"):
        reading(make)(trainback.Run(tmp_path))


def test_data_that_the_training_steers_goes_on_from_its_state_dict(tmp_path):
    def train(run):
        weights = np.zeros(1)

        class Steered(Counted):
            def __iter__(self):
                return (row + weights[0] for row in self.rows())

        run.track(weights=weights)
        for row in run.steps(Steered()):
            weights += row / 64
        return weights.tolist()

    expect_exact_resumes(tmp_path, train, [1, 9])


def test_a_scripts_own_pass_does_not_trust_such_a_state_dict_either():
    first = passes.open_pass(DataLoader(Buffered(), 2))
    for _ in range(7):
        first.read()
    saved = tree.SavedState(tree.encode({"@it": first.position()}).copy()).read("@it")
    second = passes.open_pass(DataLoader(Buffered(), 2))
    assert second.resume(saved) == []
    for _ in range(5):
        assert second.read().value.equal(first.read().value)


class Poisoned(data.IterableDataset):
    def __init__(self, poison):
        self.poison = poison

    def __iter__(self):
        worker = data.get_worker_info()
        for row in range(worker.id, 14, 2) if worker else range(14):
            yield self.poison() if row == 11 else torch.full([2], float(row))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "poison", [lambda: torch.full([2], torch.nan), lambda: torch.zeros(3), lambda: 1 / 0]
)
def test_a_failure_names_the_samples_place_in_the_stream(tmp_path, poison, workers):
    healthy = DataLoader(Poisoned(lambda: torch.full([2], 11.0)), 4, num_workers=workers)
    place = torch.cat([*healthy])[:, 0].tolist().index(11)
    errors = (FloatingPointError, RuntimeError, ZeroDivisionError)
    with pytest.raises(errors), trainback.Run(tmp_path) as run:
        for batch in run.steps(DataLoader(Poisoned(poison), 4, num_workers=workers)):
            run.log(loss=batch.sum())
    [record] = trainback.open(tmp_path).failure.records
    assert (record.file, record.index) == ("stream", place)


class Holder:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner

    def __call__(self):
        return self.inner()


class Drawing(data.Dataset):
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index + self.draw()


class Late(Drawing):
    def __getitem__(self, index):
        self.draw = self.draw or np.random.default_rng(0).random
        return super().__getitem__(index)


class Streamed(data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (self.rows[it] for it in range(len(self.rows)))


def nested():
    return Drawing(functools.reduce(lambda it, _: Holder(it), range(40), random.Random(0).random))


def one_of_many():
    parts = [Drawing(float) for _ in range(99)]
    parts[70] = Drawing(random.Random(0).random)
    return data.Subset(data.ConcatDataset(parts), range(420, 426))


def of_the_module():
    MODULES_OWN.seed(0)
    return Drawing(lambda: MODULES_OWN.random())


@pytest.mark.parametrize(
    ("make", "keep_streams"),
    [
        *itertools.product([nested, lambda: Streamed(nested())], [False, True]),
        *((it, False) for it in (one_of_many, of_the_module, lambda: Late(None))),
    ],
)
def test_a_generator_at_any_depth_of_a_dataset(tmp_path, make, keep_streams):
    train = reading(lambda: DataLoader(make(), 2), epochs=3)
    seen = expect_exact_resumes(tmp_path, train, [2, 4], keep_streams=keep_streams)
    assert len({value for batch in seen for value in batch}) == 18


@pytest.mark.parametrize("shape", [(3, 6 << 20), *[(40_000, 1)] * IS_THOROUGH])
def test_a_drawn_list_of_any_size(tmp_path, shape):
    def train(folder, until):
        trainback.seed(1)
        with trainback.Run(folder, every=1000) as run:
            for epoch in range(run.epoch, 2):
                rows = np.arange(shape[0], dtype="f4")[:, None] + np.random.random()
                batches = [*np.broadcast_to(rows, shape)] if epoch else [0]
                seen = [np.sum(it) for it in run.steps(batches, until=until)]
        return seen

    whole = train(tmp_path / "whole", 4)
    assert train(tmp_path / "parts", 2) + train(tmp_path / "parts", 4) == whole
