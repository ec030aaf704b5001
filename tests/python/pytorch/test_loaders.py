import faulthandler
import io
import itertools
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest
import torch
from support import cut_back, expect_exact_resumes
from torch.utils import data
from torch.utils.data import DataLoader
from tqdm import tqdm

import trainback

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def draws():
    return [torch.rand(()).item(), np.random.normal(), random.random()]


class Noisy(data.Dataset):
    def __init__(self):
        self.read = []
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        self.read.append(index)
        return torch.tensor([index, *draws(), self.rng.random()], dtype=torch.float64)


class GloballyNoisy(Noisy):
    def __getitem__(self, index):
        return torch.tensor([index, *draws()], dtype=torch.float64)


class Reshuffling(data.Sampler):
    """Keeps its order from epoch to epoch, and says nothing of its length."""

    def __init__(self):
        self.order, self.rng = list(range(10)), random.Random(4)

    def __iter__(self):
        self.rng.shuffle(self.order)
        random.shuffle(self.order)
        yield from self.order


class Stream(data.IterableDataset):
    def __iter__(self):
        buffer = []
        for index in range(7):
            buffer.append(torch.tensor([index, *draws()], dtype=torch.float64))
            if len(buffer) == 3:
                yield buffer.pop(random.randrange(3))
        yield from buffer


class SavingStream(data.IterableDataset):
    def __init__(self):
        self.next = 0

    def __iter__(self):
        while self.next < 7:
            self.next += 1
            yield torch.tensor([self.next, *draws()], dtype=torch.float64)
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def seeded():
    return torch.Generator().manual_seed(8)


WORKERS = {"num_workers": 2}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}
MAP_STYLE = {
    "shuffled": lambda rows: DataLoader(rows, 4, shuffle=True),
    "workers": lambda rows: DataLoader(rows, 4, shuffle=True, drop_last=True, **WORKERS),
    "persistent": lambda rows: DataLoader(rows, 4, shuffle=True, **PERSISTENT),
    "generator": lambda rows: DataLoader(rows, 5, shuffle=True, generator=seeded()),
    "weighted": lambda rows: DataLoader(
        rows, 4, sampler=data.WeightedRandomSampler(range(10), 9, generator=seeded())
    ),
    "custom": lambda rows: DataLoader(rows, 4, sampler=Reshuffling()),
    "batch sampler": lambda rows: DataLoader(rows, batch_sampler=[[3, 1], [4], [1, 5, 9]]),
    "unbatched": lambda rows: DataLoader(rows, None, sampler=data.SubsetRandomSampler([2, 4, 6])),
}
ITERABLE = {
    "plain": lambda: DataLoader(Stream(), 3, drop_last=True),
    "workers": lambda: DataLoader(Stream(), 4, **WORKERS),
    "persistent": lambda: DataLoader(Stream(), 4, **PERSISTENT),
    "saving": lambda: DataLoader(SavingStream(), 3),
    "saving workers": lambda: DataLoader(SavingStream(), 4, **WORKERS),
    "saving persistent": lambda: DataLoader(SavingStream(), 4, **PERSISTENT),
}


def reading(make_loader, epochs=3):
    """A loop that notes its batches, and draws from the same generators as they do."""

    def train(run):
        trainback.seed(1)
        loader, seen = make_loader(), []
        if run:
            run.track(seen=seen)
        plain = itertools.chain.from_iterable([loader] * epochs)
        for batch in run.steps(loader, epochs=epochs) if run else plain:
            seen.append([batch.tolist(), draws()])
        return seen

    return train


@pytest.mark.parametrize("kind", MAP_STYLE)
def test_a_map_style_loader_resumes_from_every_step(tmp_path, kind):
    seen = expect_exact_resumes(tmp_path, reading(lambda: MAP_STYLE[kind](Noisy())))
    assert len(seen) == len(reading(lambda: MAP_STYLE[kind](Noisy()))(None))


@pytest.mark.parametrize("kind", MAP_STYLE)
def test_keep_streams_resumes_with_the_draws_of_the_unrecorded_script(tmp_path, kind):
    train = reading(lambda: MAP_STYLE[kind](GloballyNoisy()))
    assert expect_exact_resumes(tmp_path, train, keep_streams=True) == train(None)


@pytest.mark.parametrize("kind", ITERABLE)
def test_an_iterable_dataset_resumes_from_every_step(tmp_path, kind, capsys):
    seen = expect_exact_resumes(tmp_path, reading(ITERABLE[kind], epochs=2))
    assert len(seen) == len(reading(ITERABLE[kind], epochs=2)(None))
    notes = capsys.readouterr().err
    assert ("own state_dict" if "saving" in kind else "fast-forwarding") in notes
    assert "not an exact resume" not in notes


def test_the_bits_do_not_depend_on_the_workers_and_no_two_samples_share_a_stream(tmp_path):
    class Summing(Noisy):
        def __getitem__(self, index):
            long_sum = torch.randn(200_000).sum().reshape(1)
            return torch.cat([super().__getitem__(index), long_sum])

    def read(folder, workers):
        with trainback.Run(folder, every=1) as run:
            return reading(lambda: DataLoader(Summing(), 4, shuffle=True, num_workers=workers))(run)

    seen = read(tmp_path / "4", 4)
    assert read(tmp_path / "0", 0) == read(tmp_path / "1", 1) == seen
    assert read(cut_back(tmp_path / "4", 4, tmp_path / "mixed"), 0) == seen
    samples = [sample for batch, _ in seen for sample in batch]
    assert len({value for sample in samples for value in sample[1:]}) == 30 * 5
    orders = [[sample[0] for sample in samples[start : start + 10]] for start in (0, 10, 20)]
    assert all(sorted(order) == list(range(10)) for order in orders)
    assert orders[0] != orders[1] != orders[2]


def test_resuming_and_batch_load_no_sample_that_they_pass_over(tmp_path):
    def train(run, rows, until):
        trainback.seed(1)
        return list(run.steps(DataLoader(rows, 2, shuffle=True), epochs=9, until=until))

    with trainback.Run(tmp_path, every=100) as run:
        batches = train(run, Noisy(), until=33)
    with trainback.Run(tmp_path) as run:
        batches += train(run, rows := Noisy(), until=35)
    assert rows.read == torch.cat(batches[33:])[:, 0].tolist()

    batch = trainback.Run(tmp_path).batch(28, DataLoader(rows := Noisy(), 2, shuffle=True))
    assert batch.tolist() == batches[28].tolist()
    assert rows.read == batch[:, 0].tolist()


def test_validation_with_persistent_workers_between_the_epochs(tmp_path):
    def train(run):
        trainback.seed(1)
        training, validation = (DataLoader(Noisy(), 5, shuffle=True, **PERSISTENT) for _ in "ab")
        run.track(seen=(seen := []))
        for _ in range(run.epoch, 3):
            for batch in run.steps(training):
                seen.append([batch.tolist(), draws()])
            seen.append([batch[:, 0].tolist() for batch in validation])
        return seen

    expect_exact_resumes(tmp_path, train)


@pytest.mark.parametrize("keep_streams", [False, True])
def test_persistent_workers_end_with_the_run(tmp_path, keep_streams):
    before = set(multiprocessing.active_children())
    with trainback.Run(tmp_path, keep_streams=keep_streams) as run:
        list(run.steps(DataLoader(Noisy(), 5, **PERSISTENT)))
        workers = set(multiprocessing.active_children()) - before
    assert [it.is_alive() for it in workers] == [False, False]


def test_a_distributed_sampler_is_told_the_epoch(tmp_path):
    def make():
        return DataLoader(rows := Noisy(), 5, sampler=data.DistributedSampler(rows, 2, 0))

    seen = expect_exact_resumes(tmp_path, reading(make, epochs=4))
    assert len({tuple(sample[0] for sample in batch) for batch, _ in seen}) == 4


@pytest.mark.parametrize("last", [None, 3])
def test_a_loader_inside_tqdm_is_read_as_it_is_without(tmp_path, last):
    def read(name, wrap):
        trainback.seed(1)
        loader, seen = DataLoader(Noisy(), 2, shuffle=True), []
        with trainback.Run(tmp_path / name, every=100) as run:
            for batch in run.steps(wrap(loader)):
                seen.append(batch.tolist())
                if run.step == last:
                    break
        return seen, trainback.open(tmp_path / name).snapshots

    shown = io.StringIO()
    assert read("bar", lambda it: tqdm(it, file=shown)) == read("plain", lambda it: it)
    assert f"{last or 5}/5" in shown.getvalue()


def test_worker_init_fn_sees_the_scripts_dataset(tmp_path):
    class Opened(Noisy):
        def __getitem__(self, index):
            return self.handle

    def open_files(_):
        data.get_worker_info().dataset.handle = 5

    with trainback.Run(tmp_path) as run:
        loader = DataLoader(Opened(), 10, worker_init_fn=open_files, **WORKERS)
        assert [batch.tolist() for batch in run.steps(loader)] == [[5] * 10]


class Faulty(data.Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 64

    def __getitem__(self, index):
        sample = {"x": torch.ones(3), "y": index % 10}
        return self.fault(sample) if index == 41 else sample


@pytest.mark.parametrize("options", [{}, WORKERS])
@pytest.mark.parametrize(
    ("fault", "error", "kind"),
    [
        (lambda sample: 1 / 0, ZeroDivisionError, "exception"),
        (lambda sample: sample | {"x": torch.ones(4)}, RuntimeError, "shape"),
        (lambda sample: sample | {"x": None}, (TypeError, AttributeError), "shape"),
        (lambda sample: sample | {"x": torch.ones(3) / 0}, trainback.NonFiniteError, "nonfinite"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: data.Subset(rows, range(64))])
def test_the_sample_at_fault_is_blamed_at_the_step_that_would_use_it(
    tmp_path, options, fault, error, kind, wrap
):
    with pytest.raises(error), trainback.Run(tmp_path) as run:
        for batch in run.steps(DataLoader(wrap(Faulty(fault)), 8, **options)):
            run.log(loss=batch["x"].sum())
    failure = trainback.open(tmp_path).failure
    assert (failure.kind, failure.step, [it.index for it in failure.records]) == (kind, 5, [41])


@pytest.mark.parametrize("options", [WORKERS, PERSISTENT])
def test_a_worker_that_crashes_fails_the_step_that_it_was_reading_for(tmp_path, options):
    def crash(_):
        faulthandler.disable()
        os.kill(os.getpid(), signal.SIGSEGV)

    seen = []
    with pytest.raises(RuntimeError, match="SIGSEGV"), trainback.Run(tmp_path) as run:
        for batch in run.steps(DataLoader(Faulty(crash), 8, **options)):
            time.sleep(0.03)  # The workers are some batches ahead.
            seen += batch["y"].tolist()
    failure = trainback.open(tmp_path).failure
    assert (failure.kind, failure.step, [it.index for it in failure.records]) == ("signal", 5, [41])
    assert seen == [index % 10 for index in range(40)]


def test_torchs_generator_is_watched_and_lent_where_it_lies(tmp_path):
    def normal():  # Every other one is the spare of a pair, and moves nothing else.
        return torch.randn(1, dtype=torch.float64).item()

    torch.manual_seed(2)
    expected = [normal() for _ in range(4)]
    torch.manual_seed(2)
    with trainback.Run(tmp_path) as run:
        seen = [(batch, normal()) for batch in run.steps(normal() for _ in range(4))]
    assert [own for _, own in seen] == expected
    assert len({value for pair in seen for value in pair}) == 8
    assert len({it.rng for it in trainback.open(tmp_path).journal()}) == 4


@pytest.mark.parametrize(
    "arrange",
    [
        lambda it: it,
        lambda it: it.contiguous(memory_format=torch.channels_last),
        lambda it: it[:, :, 1:, ::2].transpose(0, 1),
        lambda it: {"x": [it.bfloat16().requires_grad_()]},
        lambda it: it[-1, -1, -1, -1],
    ],
)
def test_the_journal_sees_a_batchs_last_element_in_any_layout(tmp_path, arrange):
    batches = torch.zeros(3, 2, 3, 4, 5)
    batches[2, -1, -1, -1, -1] = 1
    with trainback.Run(tmp_path) as run:
        list(run.steps([arrange(it) for it in batches]))
    first, same, changed = (it.data for it in trainback.open(tmp_path).journal())
    assert first == same != changed


def test_a_failure_in_the_step_lists_the_whole_batch(tmp_path):
    with pytest.raises(IndexError), trainback.Run(tmp_path) as run:
        for batch in run.steps(DataLoader(Faulty(lambda sample: sample | {"y": 10}), 8)):
            torch.nn.functional.cross_entropy(torch.zeros(8, 10), batch["y"])
    assert [it.index for it in trainback.open(tmp_path).failure.records] == list(range(40, 48))
    assert trainback.Run(tmp_path).batch(5)["y"].tolist() == [0, 10, 2, 3, 4, 5, 6, 7]
