"""State that nobody tracks stops a run or a restart, unless it decides nothing."""

import itertools
import os
import time

import numpy as np
import pytest
from support import (
    command,
    cut_back,
    execute,
    expect_exact_resumes,
    expect_stop,
    script,
    succeed,
)
from toy_training import learn, result, seeded_state

import trainback


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


class Schedule:
    def __init__(self):
        self.rate = 1.0

    def step(self):
        self.rate /= 2

    def state_dict(self):
        return {"rate": self.rate}

    def load_state_dict(self, saved):
        self.rate = saved["rate"]


def with_an_untracked_schedule(run):
    schedule = Schedule()
    for _ in range(3):
        list(run.steps(range(4)))
        schedule.step()


def with_a_rebound_name(run):
    weights = np.zeros(2)
    run.track(weights=weights)
    for x in run.steps(range(9)):
        weights = weights + x


def with_a_rebound_parameter(run):
    def train(state):
        for x in run.steps(range(9)):
            state = {"sum": state["sum"] + x}

    first = {"sum": 0}
    run.track(state=first)
    train(first)


def with_data_of_its_own(run):
    batches = itertools.cycle([1, 2, 3, 4, 5])
    for _ in run.steps(range(9)):
        next(batches)


@pytest.mark.parametrize(
    ("train", "words"),
    [
        (with_an_untracked_schedule, "`schedule`, a test_untracked.Schedule, changes and is not"),
        (with_a_rebound_name, "`weights` has been bound to a new object"),
        (with_a_rebound_parameter, "`state` has been bound to a new object"),
        (with_data_of_its_own, "draws from `batches`, an itertools.cycle"),
    ],
)
def test_state_that_no_snapshot_holds_stops_the_first_run(tmp_path, train, words):
    with pytest.raises(trainback.Error, match=words), trainback.Run(tmp_path, every=100) as run:
        train(run)
    assert run.step <= 4
    assert trainback.open(tmp_path).failure is None


def test_an_iterator_that_is_only_shown_stops_nothing(tmp_path):
    with trainback.Run(tmp_path, every=1) as run:
        state, spinner = seeded_state(run), itertools.cycle("|/-")
        marks = iter(list(range(9)))
        for x in run.steps([1, 2, 3]):
            print(next(spinner), next(marks))
            learn(run, state, x)
    assert trainback.open(tmp_path).snapshots == [0, 1, 2, 3]


def test_what_only_looks_like_such_state_is_not_stopped(tmp_path):
    def train(run):
        state, schedule = seeded_state(run), Schedule()

        class Everything:
            state_dict = staticmethod(lambda: schedule.state_dict())
            load_state_dict = staticmethod(lambda saved: schedule.load_state_dict(saved))

        run.track(everything=Everything(), times={"start": time.time(), "id": os.urandom(4).hex()})
        best, phases = state, iter([[1, 2], [3, 4], [5, 6]])
        extra = itertools.islice(itertools.cycle([7, 8, 9]), run.step, None)
        for phase in phases:
            for x in run.steps(iter(phase)):
                inner = Schedule()
                inner.step()
                schedule.step()
                learn(run, state, x * schedule.rate * inner.rate * next(extra))
                best = dict(state)
        return result(state), best is state

    with trainback.Run(tmp_path / "a", every=1) as run:
        unbroken = train(run)
    for step in range(6):
        with trainback.Run(cut_back(tmp_path / "a", step, tmp_path / str(step))) as run:
            assert train(run) == unbroken


@pytest.mark.parametrize("start", [0, 1])
def test_an_enumerate_counts_on_from_where_it_was(tmp_path, start):
    def train(run):
        state = seeded_state(run)
        for _ in range(run.epoch, 2):
            for i, x in enumerate(run.steps([1, 2, 3], epochs=1), start):
                learn(run, state, x + 10 * i)
        return result(state)

    assert expect_exact_resumes(tmp_path, train)[2][:3] == [it + 10 * start for it in (1, 12, 23)]


def test_an_enumerate_that_cannot_be_moved_stops_a_script_that_decides_by_it(tmp_path):
    def train(folder, until):
        with trainback.Run(folder) as run:
            state = seeded_state(run)
            for count, x in enumerate(it for it in run.steps(range(9), until=until)):
                if count % 4 == 3:
                    learn(run, state, x)

    train(tmp_path, 5)
    with pytest.raises(trainback.Error, match="`count` counts from the start again"):
        train(tmp_path, None)


FLOWS = """
    import json, os, sys, time
    import numpy as np
    import trainback

    def evaluate():
        total = 0
        for it in range(3):
            total += it
        return total

    def report(shown, score):
        print(shown)
        plateau.step(score)

    class Judge:
        best = -1
        def __call__(self, score):
            self.best = max(self.best, score)
            return self.best > 99

    class Plateau:
        def step(self, score): state["scores"] = [score]

    run, state, until = trainback.Run(sys.argv[1]), {{"w": np.zeros(1)}}, int(sys.argv[2])
    run.track(state=state)
    count, history, spent, plateau = 0, [], 0.0, Plateau()
    judge, kept, cache = Judge(), np.zeros(1), {{}}
    judge.best = 0
    total = 0.0
    for x in run.steps(range(9), until=until):
        start = time.time()
        state["w"] += x
        count, total, spent = count + 1, total + x, spent + time.time() - start
        history.append(x)
        {in_step}
    {at_end}
"""


@pytest.mark.parametrize(
    ("in_step", "at_end", "name"),
    [
        ("if count >= 99: break", "", "count"),
        ("state['w'] *= count % 4 == 3", "", "count"),
        ("if judge(x): break", "", "judge.best"),
        ("if x == 1: kept = state['w'].copy()", "state['w'][:] = kept", "kept"),
        ("kept = kept / 2 + state['w']", "np.save(sys.argv[1] + '.npy', kept)", "kept"),
        (
            "if x not in cache: cache[x] = 0 * x",
            "state['w'] += cache[8 if until == 9 else 3]",
            None,
        ),
        ("kept[:] = 0; kept += x; state['w'] += 0 * kept", "", None),
        ("json.dump(history, open(sys.argv[1] + '.json', 'w'))", "", "history"),
        ("report(1, count)", "", "count"),
        ("report(count, 1)", "", None),
        ("", "mean = total / 9; plateau.step(mean)", "total"),
        ("if len(history) > 99 and history[-1] > history[-99]: break", "", "history"),
        ("if count % 2: print(total / count); total = 0.0", "print(json.dumps(history))", None),
        ("if count == 99: os.kill(os.getpid(), 9)", "plateau.step(evaluate())", None),
        ("if spent > 1e6: break", "print(total)\n    total = 0\n    plateau.step(total)", None),
    ],
)
def test_a_lost_variable_stops_the_restart_only_if_the_script_goes_by_it(
    tmp_path, folder, in_step, at_end, name
):
    words = [*script(tmp_path, FLOWS.format(in_step=in_step, at_end=at_end)), folder]
    succeed([*words, 4])
    if name:
        assert f"from step 4: `{name}` " in expect_stop([*words, 9], folder)
    else:
        succeed([*words, 9])
        assert trainback.open(folder).tensors()["state/w"].tolist() == [36]


BEST = """
    import os, sys
    import trainback

    run, best, shown = trainback.Run(sys.argv[1], every=2), float("inf"), 0
    for epoch in range(run.epoch, 4):
        for x in run.steps(range(5)):
            shown += 1
            if run.step == int(os.environ.get("AT", -1)):
                raise KeyboardInterrupt
        score = [3.0, 1.0, 2.0, 4.0][epoch]
        if score < best:
            best = score
            open(sys.argv[1] + ".best", "w").write(str(score))
"""


def test_an_untracked_best_score_stops_the_restart_before_its_file_is_overwritten(tmp_path, folder):
    words = [*script(tmp_path, BEST), folder]
    assert "depends on `best`, which is not tracked" in execute(words, {"AT": 13}).stderr
    assert "`best` was 1.0 and is now inf; the script depends on it" in expect_stop(words, folder)
    assert (tmp_path / "run.best").read_text() == "1.0"

    code, checked = command("check", "--", *words)
    assert (code, checked["cause"], checked["variables"]) == (
        3,
        "untracked state",
        ["best", "shown"],
    )
    assert "`best` was 3.0 and is now inf" in checked["message"]


@pytest.mark.parametrize(
    ("after_epoch", "at_end", "step", "variables", "words"),
    [
        ("rate /= 2", "", 62, ["rate"], "resumed at state 61 first differ at state 62"),
        ("1 / turns", "", 31, [], "ZeroDivisionError"),
        ("", "w += total", 90, ["total"], "differ in the code after state 90"),
    ],
)
def test_check_finds_what_first_matters_after_an_epoch_or_at_the_end(
    tmp_path, after_epoch, at_end, step, variables, words
):
    text = f"""
        import numpy as np, trainback
        run, w, rate, total = trainback.Run("run"), np.zeros(2), 1.0, 0
        run.track(w=w)
        for epoch in range(run.epoch, 3):
            turns = 0
            for x in run.steps(range(30)):
                w += rate * x
                turns += 1
                total += {bool(at_end)}
            {after_epoch}
        {at_end}
    """
    code, checked = command("check", "--", *script(tmp_path, text))
    assert (code, checked["step"], checked["cause"]) == (3, step, "untracked state")
    assert set(variables) <= set(checked["variables"])
    assert words in checked["message"]


def test_a_restart_names_a_sum_that_starts_anew(tmp_path, capfd):
    def train(where):
        with trainback.Run(where, every=1) as run:
            run.track(state=(state := {"sum": 0}))
            total = 0.0
            for x in run.steps(range(9)):
                state["sum"] += x
                total += x
            print(total)

    train(tmp_path / "whole")
    assert "starts anew" not in capfd.readouterr().err
    train(cut_back(tmp_path / "whole", 5, tmp_path / "later"))
    assert "lacks the earlier steps: `total`\n" in capfd.readouterr().err


def test_a_break_that_a_held_iterator_hides_is_named(folder, capfd):
    with trainback.Run(folder, every=5) as run:
        run.track(state=(state := {"sum": 0}))
        steps = run.steps(range(9))
        for x in steps:
            state["sum"] += x
            if x == 7:
                break
    assert "the state after step 7 is not saved" in capfd.readouterr().err
    assert trainback.open(folder).snapshots[-1] == 5
