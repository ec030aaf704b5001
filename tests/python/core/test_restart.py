"""A restart proves itself on the steps that it repeats, or stops with the run unchanged."""

import itertools
import json
import os
import pathlib
import signal
import subprocess
import time

import numpy as np
import pytest
from support import command, cut_back, execute, expect_exact_resumes, files_in, script, succeed
from toy_training import learn, result, seeded_state

import trainback

SCRIPT = """
    import os, signal, sys, time
    import numpy as np
    import trainback

    setting = os.environ.get
    state, decay = {"w": np.ones(3), "lr": float(sys.argv[2])}, 1.0
    run = trainback.Run(sys.argv[1], every=10)
    run.track(state=state)
    for x in run.steps(np.linspace(1, 2, 20), epochs=int(setting("EPOCHS", 2))):
        if run.step == int(setting("AT", -1)):
            time.sleep(0.3)  # For the last snapshot.
            os.kill(os.getpid(), int(setting("SIGNAL", 9)))
        state["w"] -= state["lr"] * decay * x * state["w"] * float(setting("ROUNDING", 1))
        if setting("HIDDEN"):
            exec("decay *= 0.99")  # Out of sight of the source, so only the steps can show it.
        run.log(loss=state["w"].sum(), lr=state["lr"])
    print(state["w"].tobytes().hex())
"""
ACCEPT = {"TRAINBACK_ON_CHANGE": "accept"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(tmp_path, folder):
    words = script(tmp_path, SCRIPT)
    return lambda rate=0.01, where=folder: [*words, where, rate]


def expect_stop(words, folder, variables=None):
    before = files_in(folder)
    done = execute(words, variables)
    assert done.returncode == 1
    assert files_in(folder) == before
    message = done.stderr.splitlines()[-1]
    assert message.startswith("trainback.Error: ") and "TRAINBACK_ON_CHANGE=accept" in message
    return message


@pytest.mark.parametrize(
    ("number", "at", "start"),
    [
        (signal.SIGKILL, 25, 20),
        (signal.SIGTERM, 25, 26),
        (signal.SIGKILL, 20, 10),
        (signal.SIGTERM, 39, 30),
    ],
)
def test_an_untracked_number_stops_the_restart(folder, train, number, at, start):
    hidden = {"HIDDEN": 1, "EPOCHS": 2}
    execute(train(), hidden | {"AT": at, "SIGNAL": int(number)})
    message = expect_stop(train(), folder, hidden)
    assert f"the arithmetic moved at step {start}" in message
    assert "the loop changes `decay`, which nobody tracks" in message


@pytest.mark.parametrize(("number", "verified"), [(signal.SIGKILL, 5), (signal.SIGTERM, 2)])
def test_an_edit_that_changes_no_step_is_no_obstacle(tmp_path, train, number, verified):
    unbroken = succeed(train(where=tmp_path / "unbroken"), {"EPOCHS": 3})
    execute(train(), {"AT": 25, "SIGNAL": int(number)})
    script(tmp_path, "\n    # A comment that moves every line." + SCRIPT)
    done = execute(train(), {"EPOCHS": 3})
    assert done.stdout == unbroken
    assert f"verified {verified} repeated steps" in done.stderr
    assert "run is finished" in execute(train(), {"EPOCHS": 3}).stderr


def test_another_rate_stops_and_applies_once_it_is_accepted(folder, train):
    execute(train(), {"AT": 25})
    replaced = trainback.open(folder).journal(20)
    message = expect_stop(train(0.02), folder)
    assert "state/lr was 0.01 and is now 0.02" in message
    assert "train.py '***' 0.01` and is now" in message

    execute(train(0.02), ACCEPT | {"AT": 24})
    succeed(train(0.02))  # The change has been accepted, and is the run's own by now.
    recorded = trainback.open(folder)
    assert [it.metrics["lr"] for it in recorded.journal()] == [0.01] * 20 + [0.02] * 20
    assert command("inspect", folder)[1]["changes"] == [
        {"step": 20, "message": "state/lr was 0.01 and is now 0.02"}
    ]
    assert "state/lr was 0.02 and is now 0.01" in expect_stop(train(), folder)
    code, replayed = command("replay", folder, "--from", 0, "--", *train(0.02))
    assert (code, replayed["reproduced"], replayed["verified_steps"]) == (0, "identical", 40)

    [kept] = (folder / "replaced").iterdir()
    kept.replace(folder / "journal.mdb")
    assert [it.loss for it in trainback.open(folder).journal()] == [it.loss for it in replaced]


def test_resume_trains_a_fork_at_the_scripts_new_rate(tmp_path, folder, train):
    succeed(train())
    before, fork = files_in(folder), tmp_path / "fork"
    assert command("fork", folder, "--at", 15, "--out", fork, "--", *train(0.02))[0] == 0
    code, stopped = command("resume", fork, "--until", 30, "--", *train(0.02))
    assert (code, stopped["step"], stopped["digest"]) == (0, 30, trainback.open(fork).digest(30))
    code, refused = command("resume", fork, "--", *train(0.03))
    assert (code, "state/lr was 0.02 and is now 0.03" in refused["message"]) == (2, True)
    assert command("resume", fork, "--", *train(0.02))[1]["step"] == 40
    assert [it.metrics["lr"] for it in trainback.open(fork).journal()] == [0.01] * 15 + [0.02] * 25
    assert files_in(folder) == before
    assert "name that after --" in command("resume", fork)[1]["message"]


def test_other_arithmetic_on_another_machine_goes_on_and_is_marked(folder, train):
    execute(train(), {"AT": 25, "OMP_NUM_THREADS": 1})
    rounding, elsewhere = {"ROUNDING": 1 + 1e-9, "OMP_NUM_THREADS": 1}, {"OMP_NUM_THREADS": 2}
    expect_stop(train(), folder, rounding)
    expect_stop(train(), folder, {"ROUNDING": 50} | elsewhere)
    done = execute(train(), rounding | elsewhere)
    assert done.returncode == 0
    assert done.stderr.count("from step 20 on the bits differ") == 1
    assert [it["step"] for it in command("inspect", folder)[1]["changes"]] == [20]
    code, replayed = command("replay", folder, "--from", 5, "--to", 20, "--", *train())
    assert (code, replayed["verified_steps"]) == (0, 15)
    code, replayed = command("replay", folder, "--from", 20, "--", *train(), variables=rounding)
    assert (code, replayed["verified_steps"]) == (0, 20)


def test_a_stop_a_divergence_and_bisect_say_what_ran_otherwise(tmp_path, folder, train):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=tmp_path, check=True
        )

    words = train()
    (tmp_path / "helper.py").write_text("FACTOR = 1\n")
    (tmp_path / "notes.txt").write_text("committed\n")
    (tmp_path / "fancy-1.0.dist-info").mkdir()
    script(
        tmp_path,
        SCRIPT.replace("* decay *", "* __import__('helper').FACTOR *").replace(
            "import trainback", "import trainback, helper"
        ),
    )
    git("init", "-q"), git("add", "notes.txt"), git("commit", "-qm", "first")
    (tmp_path / "notes.txt").write_text("not committed\n")
    execute(words, {"AT": 25})
    assert command("inspect", folder, "--source", "helper.py")[1]["source"] == "FACTOR = 1\n"
    diff = command("inspect", folder, "--source", "the uncommitted diff")[1]["source"]
    assert diff.endswith("-committed\n+not committed\n")

    (tmp_path / "helper.py").write_text("FACTOR = 1.5\n")
    (tmp_path / "notes.txt").write_text("committed\n")
    (tmp_path / "fancy-1.0.dist-info").rename(tmp_path / "fancy-2.0.dist-info")
    succeed(train(where=tmp_path / "other"))
    for said in (
        expect_stop(words, folder),
        command("replay", folder, "--", *words)[1]["message"],
        json.dumps(command("bisect", folder, tmp_path / "other")[1]["changed"]),
    ):
        assert "helper.py differs" in said and "the uncommitted diff differs" in said
        assert "fancy was 1.0 and is now 2.0" in said or "fancy is 1.0 in one and 2.0" in said
        assert "train.py differs" not in said


def test_a_stopped_script_cannot_train_on_unrecorded(tmp_path):
    def train(run, scale):
        state = seeded_state(run)
        for x in run.steps(range(9)):
            learn(run, state, scale * x)

    with trainback.Run(tmp_path / "a", every=3) as run:
        train(run, 1)
    run = trainback.Run(cut_back(tmp_path / "a", 3, tmp_path / "b"), every=3)
    with pytest.raises(trainback.Error, match="moved at step 3"):
        train(run, 2)
    with pytest.raises(trainback.Error, match="moved at step 3"):
        list(run.steps(range(9)))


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
        (with_an_untracked_schedule, "`schedule`, a test_restart.Schedule, steps and nobody"),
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
    assert "goes by `best`, and nobody tracks it" in execute(words, {"AT": 13}).stderr
    assert "`best` was 1.0 and is now inf; the script goes by it" in expect_stop(words, folder)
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


FROM_ZERO = """
    import os, sys
    import numpy as np, trainback

    def keep(epoch): np.save(f"{{sys.argv[1]}}.{{epoch}}.npy", w)

    run, w = trainback.Run(sys.argv[1], every=2), np.zeros(1)
    run.track(w=w)
    for epoch in range({start}, 3):
        for x in run.steps(range(5)):
            if run.step == int(os.environ.get("AT", -1)):
                raise KeyboardInterrupt
            w += x
        {after_epoch}
"""


@pytest.mark.parametrize(
    ("after_epoch", "words"),
    [
        ("keep(epoch)", "`save` in line 5 could write over its files"),
        ("if w[0] > 99: break", "line 14 could end the training early"),
        ("if run.step > 99: break", None),
        ("print(epoch, w)", None),
    ],
)
def test_finished_epochs_are_not_run_again_if_that_could_do_harm(
    tmp_path, folder, after_epoch, words
):
    def train(start):
        return [*script(tmp_path, FROM_ZERO.format(start=start, after_epoch=after_epoch)), folder]

    execute(train(0), {"AT": 13})
    saved = {it: it.read_bytes() for it in tmp_path.glob("*.npy")}
    if words:
        message = expect_stop(train(0), folder)
        assert words in message and "range(run.epoch, epochs)" in message
    succeed(train("run.epoch" if words else 0))
    assert {it: it.read_bytes() for it in saved} == saved
    assert trainback.open(folder).tensors()["w"].tolist() == [30]


def test_code_that_needs_an_epochs_steps_gets_them_at_the_next_start(tmp_path, folder):
    text = FROM_ZERO.format(start="run.epoch", after_epoch="print(x)")
    words = [*script(tmp_path, text), folder]
    execute(words, {"AT": 5})
    assert "the next start goes back a snapshot" in execute(words).stderr
    assert succeed(words).split() == ["4"] * 3


def test_a_value_that_cannot_be_stored_costs_no_snapshot(tmp_path, capsys):
    def train(until, kind, **options):
        with trainback.Run(tmp_path, every=10, **options) as run:
            run.track(state=(state := {"count": 0, "best": "none"}))
            for step in run.steps(range(50), until=until):
                state["count"] += 1
                if step == 15:
                    state["best"] = kind("best.pt")
        return state

    train(30, pathlib.Path)
    assert trainback.open(tmp_path).snapshots == [0, 10, 20, 30]
    assert capsys.readouterr().err.count("cannot store state/best") == 1
    with pytest.raises(trainback.Error, match="the snapshot lacks state/best"):
        train(None, str)
    assert train(None, str, on_change="accept") == {"count": 50, "best": "none"}


def test_a_name_that_is_tracked_only_now_is_a_change_to_accept(tmp_path):
    def train(until, on_change, **more):
        with trainback.Run(tmp_path, on_change=on_change) as run:
            run.track(counts=(counts := [0]), **more)
            for _ in run.steps(range(6), until=until):
                counts[0] += 1
        return counts

    train(3, "stop")
    with pytest.raises(trainback.Error, match=r"this script tracks counts, more.*=accept"):
        train(None, "stop", more={"a": 1})
    assert train(5, "accept", more={"a": 1}) == [5]
    assert train(None, "stop", more={"a": 1}) == [6]
