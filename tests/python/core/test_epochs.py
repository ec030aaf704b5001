"""run.epochs enters no finished epoch, and the code after an epoch's steps takes effect once."""

import os
import random
import signal
import sys
import traceback

import numpy as np
import pytest
from golden import DIGESTS, GOLDEN, copy_of, expect_replays
from support import command, cut_back, execute, expect_exact_resumes, script, succeed
from toy_training import learn, result, seeded_state

import trainback

BATCHES = 4


class Shuffling:
    """Carries a generator and a count from one pass to the next."""

    def __init__(self):
        self.rng, self.passes = np.random.default_rng(1), 0

    def __iter__(self):
        self.passes += 1
        return iter(self.rng.permutation(BATCHES) + self.passes)

    def __len__(self):
        return BATCHES


def fixed():
    return lambda data=tuple(range(BATCHES)): data


def drawn():
    return lambda: list(np.random.permutation(BATCHES))


def shuffled_in_place():
    order = list(range(BATCHES))
    return lambda: random.shuffle(order) or order


def carrying_state():
    return lambda data=Shuffling(): data  # noqa: B008


def train(folder, epochs=3, make_data=fixed, die_at=None, number=signal.SIGKILL, most_steps=None):
    """Appends to FOLDER.log in each part of each epoch."""

    def at(*moment):
        if moment == die_at:
            os.kill(os.getpid(), number)

    def write(line):
        with folder.with_suffix(".log").open("a") as log:
            print(line, file=log)

    with trainback.Run(folder, every=3) as run:
        state, data, shown = seeded_state(run), make_data(), 0
        for epoch in run.epochs(epochs):
            write(f"begin {epoch}")
            state["rate"] += np.random.random()
            for i, x in enumerate(run.steps(data())):
                at("step", run.step)
                learn(run, state, x)
                shown += 1
                if i + 1 == most_steps:
                    break
            at("validation", epoch)
            state["rate"] *= 0.5 + random.random()
            run.log(score=state["w"][0])
            write(f"end {epoch} {state['w'].tobytes().hex()} {state['rate'].hex()}")
    return result(state), random.random(), np.random.random()


def in_child(function, *args, **kwargs):
    if (child := os.fork()) == 0:
        code = 0
        try:
            function(*args, **kwargs)
        except SystemExit as ending:
            code = ending.code
        except BaseException:
            code = 1
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def lines(folder, word):
    return [it for it in folder.with_suffix(".log").read_text().splitlines() if word in it]


def recorded(folder):
    run = trainback.open(folder)
    return run.digest(), [(it.loss, it.data, it.rng, it.update) for it in run.journal()]


@pytest.mark.parametrize("make_data", [fixed, drawn, shuffled_in_place, carrying_state])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_code_after_each_epoch_takes_effect_once_wherever_the_kill_is(
    tmp_path, make_data, number
):
    unbroken = train(whole := tmp_path / "whole", make_data=make_data)
    moments = [("step", it) for it in range(1, 3 * BATCHES)] + [("validation", it) for it in (0, 2)]
    for kind, at in moments:
        folder = tmp_path / f"{kind}{at}"
        code = in_child(train, folder, make_data=make_data, die_at=(kind, at), number=number)
        assert code in (-number, 128 + number)
        begun = lines(folder, "begin")
        assert train(folder, make_data=make_data) == unbroken, folder
        assert lines(folder, "end") == lines(whole, "end"), folder
        assert lines(folder, "begin")[len(begun)] == begun[-1], folder
        assert recorded(folder) == recorded(whole), folder


def test_a_score_that_was_logged_after_an_epoch_reaches_the_journal(tmp_path):
    train(tmp_path / "whole")
    in_child(train, tmp_path / "parts", die_at=("step", BATCHES))
    train(tmp_path / "parts")
    whole, parts = (trainback.open(tmp_path / it).journal()[BATCHES] for it in ("whole", "parts"))
    assert parts.metrics == whole.metrics != {}


def test_epochs_that_end_with_a_break(tmp_path):
    unbroken = train(tmp_path / "whole", most_steps=2)
    for step in range(1, 6):
        in_child(train, folder := tmp_path / str(step), die_at=("step", step), most_steps=2)
        assert train(folder, most_steps=2) == unbroken, step
        assert lines(folder, "end") == lines(tmp_path / "whole", "end"), step


@pytest.mark.parametrize("make_data", [fixed, carrying_state])
def test_a_finished_run_enters_no_epoch_and_has_its_last_state(tmp_path, capsys, make_data):
    first = train(folder := tmp_path / "run", make_data=make_data)
    log = lines(folder, " ")
    for epochs in (3, 2):
        assert train(folder, epochs, make_data) == first
        assert lines(folder, " ") == log
        assert "run is finished" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make_data", "repeats"),
    [(fixed, False), (drawn, False), (shuffled_in_place, True), (carrying_state, True)],
)
def test_a_finished_run_can_be_given_more_epochs(tmp_path, make_data, repeats):
    unbroken = train(whole := tmp_path / "whole", 4, make_data)
    train(folder := tmp_path / "parts", 2, make_data)
    in_child(train, folder, 4, make_data, die_at=("step", 2 * BATCHES + 2))
    assert train(folder, 4, make_data) == unbroken
    assert recorded(folder) == recorded(whole)
    ends = lines(whole, "end")
    assert lines(folder, "end") == ends[:2] + ends[1:2] * repeats + ends[2:]


def test_more_epochs_on_other_data_are_a_change_to_accept(tmp_path):
    def train(epochs, data, **options):
        with trainback.Run(tmp_path, **options) as run:
            run.track(seen=(seen := []))
            for _ in run.epochs(epochs):
                seen += run.steps(data)
        return seen

    train(2, (1, 2))
    with pytest.raises(trainback.Error, match="the dataset holds other values"):
        train(3, (1, 3))
    with pytest.raises(trainback.Error, match="as a list of batches, and this script as an iter"):
        train(3, iter((1, 2)))
    assert train(3, (1, 3), on_change="accept") == [1, 2, 1, 2, 1, 3] == train(3, (1, 3))


def test_a_phase_that_is_added_after_a_finished_loop(tmp_path):
    def train(folder, steps):
        with trainback.Run(folder) as run:
            state, data = seeded_state(run), Shuffling()
            for _ in run.epochs(2):
                for x in run.steps(data):
                    learn(run, state, x)
            for x in run.steps(data, until=steps) if steps else ():
                learn(run, state, x)
        return result(state)

    train(folder := tmp_path / "parts", None)
    with pytest.raises(trainback.Error, match=r"Remove .*bookmark\.tbs"):
        train(folder, 10)
    (folder / "bookmark.tbs").unlink()
    assert train(folder, 10) == train(tmp_path / "whole", 10)


def test_a_damaged_bookmark_is_named_and_costs_no_bit(tmp_path, capsys):
    unbroken = train(tmp_path / "whole")
    in_child(train, folder := tmp_path / "parts", die_at=("step", BATCHES))
    bookmark = folder / "bookmark.tbs"
    bookmark.write_bytes(bookmark.read_bytes()[:-9])
    code, verified = command("verify", folder)
    assert code == 1 and "bookmark.tbs" in str(verified)
    assert train(folder) == unbroken
    assert "without its bookmark" in capsys.readouterr().err


def test_a_bookmark_holds_only_what_has_changed(tmp_path):
    with trainback.Run(tmp_path) as run:
        run.track(w=(w := np.random.default_rng(0).random(1 << 18)), rate=(rate := [1.0]))
        for _ in run.epochs(2):
            for _ in run.steps(range(2)):
                w += 1
            rate[0] /= 2
    assert (tmp_path / "bookmark.tbs").stat().st_size < w.nbytes / 100


def test_phases_and_several_calls_in_an_epoch(tmp_path):
    def train(run):
        state = seeded_state(run)
        for x in run.steps([9]):
            learn(run, state, x)
        for epoch in run.epochs(2):
            for data in ([1, 2], [3]):
                for x in run.steps(data):
                    learn(run, state, x + 10 * epoch)
            state["rate"] *= 0.5
        for epoch in run.epochs(5):
            for x in run.steps([4], epochs=2):
                learn(run, state, x + 10 * epoch)
            if epoch == 1:
                break
        for x in run.steps([5, 6]):
            learn(run, state, x)
        return result(state)

    assert expect_exact_resumes(tmp_path, train)[2] == [9, 1, 2, 3, 11, 12, 13, 4, 4, 14, 14, 5, 6]


def test_an_enumerate_counts_on_and_a_zip_stops(tmp_path):
    def counting(run):
        state = seeded_state(run)
        for number, _epoch in enumerate(run.epochs(3), 1):
            for x in run.steps([1, 2]):
                learn(run, state, x * number)
        return result(state)

    assert expect_exact_resumes(tmp_path, counting)[2] == [1, 2, 2, 4, 3, 6]
    run = trainback.Run(cut_back(tmp_path / "unbroken", 3, tmp_path / "zipped"))
    seeded_state(run)
    with pytest.raises(trainback.Error, match=r"pairs run\.epochs with something"):
        for _epoch, _rate in zip(run.epochs(3), [0.1, 0.2, 0.3], strict=True):
            pass


def test_epochs_that_are_read_ahead_stop_the_first_step(tmp_path):
    for finished in (0, 1):
        with trainback.Run(tmp_path) as run:
            assert list(run.epochs(3)) == [0, 1, 2][finished:]
            with pytest.raises(trainback.Error, match=r"as list\(\) does"):
                list(run.steps([1, 2]))
        with trainback.Run(tmp_path) as run:
            assert list(run.epochs(3)) == [0, 1, 2][finished:]
            assert next(run.epochs(3)) == finished
            for _ in run.epochs(3):
                list(run.steps([1, 2], until=3))
    assert trainback.open(tmp_path).snapshots == [0, 2, 3]


def test_a_finished_run_has_the_variables_that_the_code_after_its_loop_uses(tmp_path):
    def train():
        with trainback.Run(tmp_path) as run:
            state, score = seeded_state(run), 0.0
            for epoch in run.epochs(2):  # noqa: B007
                for x in run.steps([1, 2]):
                    learn(run, state, x)
                score = state["w"].sum()
        return epoch, score

    assert train() == train()


def test_a_restart_does_not_go_back_into_a_finished_epoch_for_steps_to_compare(tmp_path):
    def train(die_at=None):
        entered = []
        with trainback.Run(tmp_path, keep=1) as run:
            for epoch in run.epochs(3):
                entered.append(epoch)
                for count, _ in enumerate(run.steps(range(4))):
                    print(count)
                if epoch == die_at:
                    os.kill(os.getpid(), signal.SIGKILL)
        return entered

    in_child(train, die_at=1)
    assert train() == [1, 2]


def test_code_between_two_calls_in_an_epoch_does_not_save_later_weights(tmp_path):
    def train(until):
        with trainback.Run(tmp_path / "run") as run:
            run.track(w=(w := np.zeros(1)))
            for _ in run.epochs(1):
                for _ in run.steps(range(2)):
                    w += 1
                np.save(tmp_path / "first.npy", w)
                for _ in run.steps(range(2), until=until):
                    w += 1

    train(3)
    with pytest.raises(trainback.Error, match="after the epoch's last call of steps"):
        train(None)
    assert np.load(tmp_path / "first.npy") == 2


def test_until_finishes_no_epoch(tmp_path):
    def train(folder, until):
        with trainback.Run(folder) as run:
            state = seeded_state(run)
            for _ in run.epochs(3):
                for x in run.steps(range(4), until=until):
                    learn(run, state, x)
                state["rate"] *= 0.5
        return result(state)

    train(tmp_path / "parts", 6)
    assert train(tmp_path / "parts", None) == train(tmp_path / "whole", None)


def test_a_run_that_stopped_early_stops_there_again(tmp_path):
    def train(folder):
        with trainback.Run(folder) as run:
            state = seeded_state(run)
            for _ in run.epochs(9):
                for x in run.steps(range(2)):
                    learn(run, state, x)
                state["rate"] /= 2
                if state["rate"] < 0.2:
                    break
        return result(state), run.step

    assert train(tmp_path) == train(tmp_path) and train(tmp_path)[1] == 6


@pytest.mark.parametrize("calls", [1, 2])
def test_a_stored_run_resumes_once_its_loop_is_changed_to_run_epochs(tmp_path, calls):
    def train(folder, make_epochs):
        with trainback.Run(folder, every=1) as run:
            state = seeded_state(run)
            if calls == 1:
                for epoch in make_epochs(run):
                    for x in run.steps([1, 2]):
                        learn(run, state, x + epoch)
            else:
                for epoch in make_epochs(run):
                    for x in run.steps([1]):
                        learn(run, state, x + epoch)
                    for x in run.steps([2]):
                        learn(run, state, x + epoch)
        return result(state)

    unbroken = train(tmp_path / "whole", lambda run: range(3))
    for step in range(7):
        folder = cut_back(tmp_path / "whole", step, tmp_path / str(step))
        assert train(folder, lambda run: run.epochs(3)) == unbroken, step


def test_a_run_of_the_release_resumes_and_replays_under_run_epochs(tmp_path):
    text = (GOLDEN / "programs" / "numpy_loop.py").read_text()
    changed = text.replace("range(run.epoch, 3)", "run.epochs(3)")
    assert changed != text
    words = [*script(tmp_path, changed), run := copy_of("loop", tmp_path)]
    succeed(words)
    assert trainback.open(run).digest() == DIGESTS["loop"]
    for start in (0, 6, 12):
        expect_replays(run, ["--", *words], start, 18)


SCRIPT = """
    import os, sys, numpy as np, trainback
    run, state = trainback.Run(sys.argv[1]), {"w": np.zeros(1), "lr": float(sys.argv[2])}
    run.track(state=state)
    for epoch in run.epochs(3):
        for x in run.steps(range(5)):
            state["w"] += state["lr"] * x
        if epoch == int(os.environ.get("FAIL", -1)):
            raise ValueError("in validation")
        state["w"] /= 2
"""


def test_check_replay_and_a_changed_setting(tmp_path):
    words = [*script(tmp_path, SCRIPT), folder := tmp_path / "run"]
    assert command("check", "--", *words, 1)[0] == 0
    execute([*words, 1], {"FAIL": 1})
    code, replayed = command("replay", folder, "--", *words, 1, variables={"FAIL": 1})
    assert (code, replayed["reproduced"], replayed["failure"]["step"]) == (1, "identical", 10)
    succeed([*words, 1])
    assert "state/lr was 1.0 and is now 2.0" in execute([*words, 2]).stderr
    expect_replays(folder, ["--", *words, 1], 0, 15)
