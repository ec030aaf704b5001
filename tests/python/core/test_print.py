"""replay --print, and the other things that a script's own names and data take part in."""

import pytest
from support import command, execute, files_in, script, succeed

import trainback

SCRIPT = """
    import os, sys
    import numpy as np
    import trainback

    def main():
        np.random.seed(0)
        weights, stats = np.zeros(4), {"best_acc": 0.0}
        batches = [{"x": np.full(100, 1.0 + number)} for number in range(12)]
        exec(os.environ.get("FIRST", ""))
        run = trainback.Run(sys.argv[1], every=4)
        run.track(weights=weights, stats=stats)
        for batch in run.steps(eval(os.environ.get("DATA", "batches"))):
            scale = run.step
            weights += np.random.random(4) * (batch["x"][:4] if type(batch) is dict else 1)
            stats["best_acc"] = run.step / 10
            run.log(loss=weights.sum(), other=1)

    main()
"""


@pytest.fixture
def train(tmp_path):
    return [*script(tmp_path, SCRIPT), tmp_path / "run"]


def replay(train, *options, **more):
    return command("replay", train[-1], *options, "--", *train, **more)


def test_each_step_prints_values_and_errors_from_the_loops_frame(train):
    succeed(train)
    words = ["--from", 5, "--to", 8, "--print", "[scale * it for it in (1, 2)]"]
    words += ["--print", " 1 // (scale - 6)"]
    code, result = replay(train, *words)
    assert (code, result["reproduced"]) == (0, "identical")
    assert [(it["step"], it.get("value") or it["error"][:17]) for it in result["printed"]] == [
        (5, "[5, 10]"),
        (5, "-1"),
        (6, "[6, 12]"),
        (6, "ZeroDivisionError"),
        (7, "[7, 14]"),
        (7, "1"),
    ]
    lines = succeed(["trainback", "replay", train[-1], *words, "--", *train]).splitlines()
    assert lines[0] == "step 5: [scale * it for it in (1, 2)] = [5, 10]"


def test_a_replay_from_the_start_prints_each_step_once(train):
    succeed(train)
    text = succeed(["trainback", "replay", train[-1], "--from", 0, "--print", 1, "--", *train])
    assert [it for it in text.splitlines() if " = " in it] == [
        f"step {n}: 1 = 1" for n in range(12)
    ]


@pytest.mark.parametrize(
    ("expression", "entry", "cause"),
    [
        ("np.random.random()", "@random/", "rng"),
        ("weights.fill(0)", "weights", "state"),
        ("stats.update(best_acc=9)", "stats/best_acc", "state"),
        ("run.log(other=2)", "@logged/other", "state"),  # It is in no digest and in no hash.
    ],
)
def test_an_expression_that_changes_the_run_is_a_divergence(train, expression, entry, cause):
    succeed(train)
    code, result = replay(train, "--from", 4, "--print", f"scale == 6 and {expression}")
    assert (code, result["step"], result["divergence"]["cause"]) == (3, 6, cause)
    assert "--print changed the run" in result["message"] and entry in result["message"]


def test_what_does_not_parse_is_refused_before_any_step(train):
    succeed(train)
    done = execute(["trainback", "replay", train[-1], "--print", 1, "--print", "x =", "--", *train])
    assert (done.returncode, done.stdout) == (2, "")
    assert "is not a Python expression" in done.stderr.splitlines()[-1]


def test_break_and_watch_take_a_variables_name_and_list_the_names(train):
    succeed(train)
    code, result = replay(train, "--break", "best_acc > 0.55", "--watch", "stats.best_acc")
    assert (code, result["break"]["step"], result["break"]["name"]) == (0, 7, "stats/best_acc")
    assert result["watched"][-1]["tensors"][0]["max"] == 0.6
    for wrong in (["--watch", "wieghts"], ["--break", "best > 1"]):
        done = execute(["trainback", "replay", train[-1], *wrong, "--", *train])
        assert "stats/best_acc, weights" in done.stderr


@pytest.mark.parametrize(
    ("skip", "data", "cause"),
    [
        (["--skip-steps", "6..7"], "range(12)", "the loop counts its steps"),
        (["--skip-record", "3"], "batches", "do not say which records"),
    ],
)
def test_a_skip_that_would_do_nothing_is_refused(tmp_path, train, skip, data, cause):
    succeed(train, {"DATA": data})
    fork = tmp_path / "fork"
    assert command("fork", train[-1], "--at", 4, "--out", fork, *skip)[0] == 0
    before = files_in(fork / "snapshots")
    code, result = command("resume", fork, "--", *train, variables={"DATA": data})
    assert code == 2 and cause in result["message"]
    assert files_in(fork / "snapshots") == before


def test_a_list_of_counts_is_skipped_as_data(tmp_path, train):
    succeed(train, {"DATA": "range(12)"})
    fork = tmp_path / "fork"
    command("fork", train[-1], "--at", 4, "--out", fork, "--skip-steps", "6..7")
    assert command("resume", fork, "--", *train, variables={"DATA": "list(range(12))"})[0] == 0
    assert trainback.open(fork).snapshots[-1] == 10


def test_a_nan_that_came_with_the_data_is_said_to(train):
    spoiled = {"FIRST": "batches[9]['x'][:] = np.nan"}
    said = "in the data of step 9, batch['x'] is all NaN"
    assert said in execute(train, spoiled).stderr
    code, result = replay(train, variables=spoiled)
    assert (code, result["reproduced"], result["failure"]["where"]) == (1, "identical", "the data")
    assert said in result["failure"]["message"]


def test_a_mask_is_not_blamed_for_a_nan(train):
    masked = "for it in batches: it['x'][50:] = -np.inf\nbatches[9]['x'][:4] = 1e308"
    assert "in the data" not in execute(train, {"FIRST": masked}).stderr
    assert replay(train, variables={"FIRST": masked})[1]["failure"]["where"] == "loss"
