"""A restart proves itself on the steps that it repeats, or stops with the run unchanged."""

import json
import pathlib
import signal
import subprocess

import pytest
from support import command, cut_back, execute, expect_stop, files_in, script, succeed
from toy_training import learn, seeded_state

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
    assert f"the result changed at step {start}" in message
    assert "the loop changes `decay`, which the script does not track" in message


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


def test_another_machine_is_no_excuse_for_an_edit(tmp_path, folder, train):
    execute(train(), {"AT": 25, "OMP_NUM_THREADS": 1})
    source, elsewhere = tmp_path / "train.py", {"OMP_NUM_THREADS": 2}
    text = source.read_text()
    source.write_text(text.replace("* decay *", "* 1.1 *"))
    assert "train.py differs" in expect_stop(train(), folder, elsewhere)
    source.write_text(text + "# A remark.")
    done = execute(train(), elsewhere | {"ROUNDING": 1 + 1e-9})
    assert done.returncode == 0 and "is now 2; train.py differs" in done.stderr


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
    with pytest.raises(trainback.Error, match="result changed at step 3"):
        train(run, 2)
    with pytest.raises(trainback.Error, match="result changed at step 3"):
        list(run.steps(range(9)))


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
