import itertools
import random

import numpy as np
import pytest
from support import bits, cut_back, expect_exact_resumes, files_in
from toy_training import learn, result, seeded_state

import trainback
from trainback._state import mersenne


class Buffered:
    """Shuffles as it goes, from the generator that training draws on too, and counts its passes."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        buffer = []
        for item in range(5):
            buffer.append(item * self.passes)
            if len(buffer) == 3:
                yield buffer.pop(random.randrange(3))
        yield from buffer


class Counting:
    def __init__(self):
        self.next = 0

    def __iter__(self):
        while self.next < 4:
            self.next += 1
            yield self.next
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


class Packing:
    """Cuts records of many lengths into rows of three, and carries the rest over."""

    def __iter__(self):
        left = []
        for length in np.random.permutation([1, 2, 4, 5]):
            left += range(length)
            while len(left) >= 3:
                yield np.dot(left[:3], [100, 10, 1])
                del left[:3]


@pytest.mark.parametrize(
    "make", [lambda: [1, 2, 3], lambda: np.arange(3), Buffered, Counting, Packing]
)
def test_resumes_from_every_step(tmp_path, make):
    def train(run):
        state = seeded_state(run)
        for x in run.steps(make(), epochs=3):
            learn(run, state, x)
        return result(state), run.step, run.epoch

    assert expect_exact_resumes(tmp_path, train)[2] == 3


@pytest.mark.parametrize("form", ["run.epochs", "from run.epoch", "from zero", "while"])
@pytest.mark.parametrize("batches_a_pass", [None, 2])
def test_nested_loops_with_work_between_the_epochs(tmp_path, form, batches_a_pass):
    def epochs(run):
        if form == "run.epochs":
            return run.epochs(3)
        if form == "while":
            return itertools.takewhile(lambda epoch: epoch < 3, (run.epoch for _ in range(9)))
        return range(run.epoch if form == "from run.epoch" else 0, 3)

    def train(run):
        state, data = seeded_state(run), Buffered()
        for epoch in epochs(run):
            for x in run.steps(data):
                assert run.epoch == epoch
                learn(run, state, x)
                if batches_a_pass and (run.step + 1) % batches_a_pass == 0:
                    break
            state["rate"] *= 0.5 + np.random.random()
        return result(state)

    assert len(expect_exact_resumes(tmp_path, train)[2]) == 3 * (batches_a_pass or 5)


def test_phases_with_other_data_and_an_endless_one(tmp_path):
    def train(run):
        state = seeded_state(run)
        for x in run.steps([1, 2], epochs=2):
            learn(run, state, x)
        for x in run.steps([3, 4, 5], epochs=None, until=9):
            learn(run, state, x)
        return result(state)

    assert expect_exact_resumes(tmp_path, train)[2] == [1, 2, 1, 2, 3, 4, 5, 3, 4]


def test_a_generator_function_that_shuffles_with_a_tracked_generator(tmp_path):
    def train(run):
        state, rng = seeded_state(run), np.random.default_rng(1)
        run.track(rng=rng)

        def batches():
            yield from rng.permutation(4)

        for _ in range(run.epoch, 2):
            for x in run.steps(batches()):
                learn(run, state, x + rng.random())
        return result(state)

    expect_exact_resumes(tmp_path, train)


@pytest.mark.parametrize("in_place", [False, True])
def test_batches_that_the_script_draws_before_each_epoch(tmp_path, in_place):
    def train(run):
        state, order = seeded_state(run), list(range(4))
        for _ in range(run.epoch, 4):
            random.shuffle(order)
            for x in run.steps(order if in_place else np.split(np.random.permutation(8), 4)):
                learn(run, state, np.sum(x))
            np.random.random()
        return result(state)

    expect_exact_resumes(tmp_path, train)


def test_keep_streams_gives_the_bits_of_the_unrecorded_script(tmp_path):
    class Noisy:
        def __iter__(self):
            return (x + np.random.normal() for x in np.random.permutation(4))

    def train(run):
        state = seeded_state(run)
        for x in run.steps(Noisy(), epochs=2):
            learn(run, state, x)
        return result(state)

    plain = trainback.Run(tmp_path / "unused")
    state = seeded_state(plain)
    for x in itertools.chain(Noisy(), Noisy()):
        learn(plain, state, x)
    assert expect_exact_resumes(tmp_path, train, keep_streams=True) == result(state)


def test_says_how_an_iterable_is_resumed(tmp_path, capsys):
    for name, data in (("own", Counting), ("other", Buffered)):
        for until in (3, None):
            with trainback.Run(tmp_path / name) as run:
                list(run.steps(data(), until=until))
    notes = capsys.readouterr().err
    assert "the test_loop.Counting goes on from its own state_dict" in notes
    assert "fast-forwarding the test_loop.Buffered by 3 batches" in notes


@pytest.mark.parametrize("container", [iter, list])
def test_a_resume_that_meets_other_data_stops(tmp_path, container):
    def train(until):
        with trainback.Run(tmp_path) as run:
            data = container(random.SystemRandom().random() for _ in range(5))
            list(run.steps(data, until=until))

    train(3)
    with pytest.raises(trainback.Error, match="from step 3: the data has other batches"):
        train(None)


def test_says_so_when_it_cannot_see_the_data_or_the_kind_has_changed(tmp_path, capsys):
    with trainback.Run(tmp_path) as run:
        list(run.steps(enumerate([1, 2])))
    assert "steps was given an enumerate" in capsys.readouterr().err
    with pytest.raises(trainback.Error, match="as an iterable, and this script as a list of"):
        list(trainback.Run(tmp_path).steps([1, 2]))


def test_a_finished_run_can_be_given_more_epochs(tmp_path):
    def train(folder, epochs):
        with trainback.Run(folder) as run:
            state = seeded_state(run)
            for x in run.steps(Buffered(), epochs=epochs):
                learn(run, state, x)
        return result(state), trainback.open(folder).digest()

    train(tmp_path / "a", 1)
    assert train(tmp_path / "a", 3) == train(tmp_path / "b", 3)


def test_the_datas_draws_leave_the_scripts_alone(tmp_path):
    def normals():  # Each library keeps the second of a pair.
        return [np.random.normal(), random.gauss(0, 1)]

    trainback.seed(2)
    expected = [normals() for _ in range(4)]
    trainback.seed(2)
    with trainback.Run(tmp_path) as run:
        seen = [(batch, normals()) for batch in run.steps(normals() for _ in range(4))]
    assert [own for _, own in seen] == expected
    assert len({value for pair in seen for part in pair for value in part}) == 16
    assert len({it.rng for it in trainback.open(tmp_path).journal()}) == 4


def test_generators_give_the_same_bits_where_their_memory_cannot_be_used(tmp_path, monkeypatch):
    class Noisy:
        def __iter__(self):
            return (np.random.normal() + random.gauss(0, 1) + random.random() for _ in range(3))

    def train(run):
        state = seeded_state(run)
        for x in run.steps(Noisy(), epochs=2):
            learn(run, state, x)
        return result(state)

    def record(folder):
        (tmp_path / folder).mkdir()
        trained = expect_exact_resumes(tmp_path / folder, train)
        recorded = trainback.open(tmp_path / folder / "unbroken")
        return trained, recorded.journal(), recorded.digest()

    assert not mersenne.of_python().store and not mersenne.of_numpy().store
    in_place = record("in place")
    monkeypatch.setattr(mersenne, "_python_offset", lambda: None)
    monkeypatch.setattr(mersenne, "_spare_offset", lambda: None)
    assert mersenne.of_python().store and mersenne.of_numpy().store
    assert record("through copies") == in_place


def test_a_generator_that_is_never_drawn_from_stays_out_of_the_digest(tmp_path):
    for name in "ab":
        random.seed()
        np.random.seed(1)
        with trainback.Run(tmp_path / name) as run:
            for _ in run.steps(range(3)):
                np.random.random()
    assert trainback.open(tmp_path / "a").digest() == trainback.open(tmp_path / "b").digest()


def test_a_damaged_snapshot_is_named_and_the_one_before_is_used(tmp_path, capsys):
    def train(folder):
        with trainback.Run(folder, every=2) as run:
            state = seeded_state(run)
            for x in run.steps(range(8)):
                learn(run, state, x)
        return result(state)

    unbroken = train(tmp_path / "a")
    newest = cut_back(tmp_path / "a", 6, tmp_path / "b") / "snapshots" / "000000000006.tbs"
    newest.write_bytes(newest.read_bytes()[:-9])
    assert train(tmp_path / "b") == unbroken
    notes = capsys.readouterr().err
    assert newest.name in notes
    assert "goes on from step 4" in notes


def test_restore_and_batch_change_nothing_on_disk(tmp_path):
    seen = {}
    with trainback.Run(tmp_path, every=4) as run:
        state = seeded_state(run)
        for x in run.steps(Buffered(), epochs=3):
            seen[run.step] = x, state["w"].copy()
            learn(run, state, x)
    final, before = state["w"].copy(), files_in(tmp_path)

    with trainback.Run(tmp_path) as run:
        state = seeded_state(run)
        run.restore(8)
        assert (run.step, run.epoch, bits([state["w"]])) == (8, 1, bits([seen[8][1]]))
        assert [run.batch(step, Buffered()) for step in seen] == [x for x, _ in seen.values()]
        for x in run.steps(Buffered(), epochs=3):
            learn(run, state, x)
        assert bits([state["w"]]) == bits([final])
        with pytest.raises(trainback.Error, match="state 9; the nearest are 8 and 12"):
            run.restore(9)
        with pytest.raises(trainback.Error, match="no step 15"):
            run.batch(15)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: trainback.Run("a", every=0), "every must be"),
        (lambda run: trainback.Run("a", seconds=np.nan), "seconds must be"),
        (lambda run: trainback.Run("a", budget="lots"), "budget: expected a size"),
        (lambda run: trainback.Run(""), "empty name"),
        (lambda run: trainback.Run("az://bucket/run"), "az:// begins a URL"),
        (lambda run: trainback.open("hdfs://host/run"), "hdfs:// begins a URL"),
        (lambda run: trainback.Run("a", on_change="ignore"), "on_change must be"),
        (lambda run: run.epochs(-1), "the number of epochs must be"),
        (
            lambda run: [list(run.steps([1])) for _ in run.epochs(2) for _ in run.epochs(1)],
            "cannot be nested",
        ),
        (lambda run: run.steps(5), r"range\(5\)"),
        (lambda run: run.steps([1], epochs=1.5), "epochs must be"),
        (lambda run: run.steps(iter([1]), epochs=2), "only once"),
        (lambda run: run.log(loss=np.ones(2)), "cannot log loss"),
        (lambda run: run.fit(object()), "Keras model"),
        (lambda run: [run.track(late={}) for _ in run.steps([1])], "once the loop has begun"),
        (lambda run: trainback.seed(-1), "the seed must be"),
        (lambda run: [list(run.steps([1])) for _ in run.steps([1])], "read validation data"),
        (lambda run: trainback.open("/no/such/run"), "no run at"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(tmp_path, call, words):
    with trainback.Run(tmp_path) as run, pytest.raises(trainback.Error, match=words):
        call(run)
