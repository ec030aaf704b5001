"""A script in its own process: the command, signals and crashes."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import command, execute, files_in, script, started, steps_done, succeed, wait_for_step

import trainback

SCRIPT = """
    import contextlib, ctypes, os, random, signal, sys, time
    import numpy as np
    import trainback

    setting = os.environ.get
    if not setting("UNSEEDED"):
        np.random.seed(0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if setting("HANDLER"):
        signal.signal(signal.SIGTERM, lambda *_: print("handler ran") or sys.exit(7))
        signal.signal(signal.SIGUSR1, lambda *_: print("handler ran"))
    weights, velocity, own = np.zeros(4), np.zeros(4), np.random.default_rng(1)
    data = np.arange(200.0).reshape(50, 4) + float(setting("SHIFT", 0))

    every, keep = int(setting("EVERY", 10)) or None, int(setting("KEEP", 0)) or None
    run = trainback.Run(sys.argv[1], every, keep=keep)
    run.track(weights=weights, **({} if setting("FORGET") else {"velocity": velocity, "own": own}))
    for batch in run.steps(data, epochs=2):
        velocity *= 0.9
        if run.step == int(setting("AT", 37)):
            exec(setting("DO", ""))
        velocity += batch * np.random.random(4) + own.random()
        weights -= velocity
        run.log(loss=weights.sum())
        if run.step == int(setting("BREAK", -1)):
            break
    print("weights", weights.tobytes().hex())
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(tmp_path, folder):
    return [*script(tmp_path, SCRIPT), folder]


@pytest.fixture
def unbroken(tmp_path, train):
    return succeed([*train[:-1], tmp_path / "unbroken"])


def test_replay_verifies_and_changes_nothing(folder, train):
    succeed(train)
    before, recorded = files_in(folder), trainback.open(folder)
    code, result = command("replay", folder, "--from", 0, "--", *train)
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", 100)
    assert result["digest"] == recorded.digest(100)
    code, result = command("replay", folder, "--from", 45, "--to", 60, "--", *train)
    assert (code, result["verified_steps"], result["digest"]) == (0, 15, recorded.digest(60))
    assert files_in(folder) == before


@pytest.mark.parametrize("step", [49, 50, 51])
def test_a_state_at_an_epochs_end_is_the_same_once_restored(tmp_path, folder, train, step):
    succeed(train, {"EVERY": step})
    code, result = command("replay", folder, "--from", step, "--to", step, "--", *train)
    assert (code, result["digest"]) == (0, trainback.open(folder).digest(step))


def test_a_loop_that_ends_with_break_is_replayed_to_its_last_state(folder, train):
    succeed(train, {"BREAK": 24})
    code, result = command("replay", folder, "--", *train, variables={"BREAK": 24})
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", 5)
    assert result["digest"] == trainback.open(folder).digest(25)


def test_a_run_that_has_moved_is_replayed_where_it_is(tmp_path, folder, train):
    succeed(train)
    moved = folder.rename(tmp_path / "moved")
    assert command("replay", moved, "--", *train)[1]["reproduced"] == "identical"
    assert not folder.exists()


def test_inspect_reaches_a_state_between_snapshots(tmp_path, folder, train):
    succeed(train)
    succeed([*train[:-1], tmp_path / "dense"], {"EVERY": 1})
    code, result = command("inspect", folder, "--step", 55, "--", *train)
    assert (code, result["digest"]) == (0, trainback.open(tmp_path / "dense").digest(55))
    assert "weights" in [entry["path"] for entry in result["entries"]]


def test_an_exception_is_recorded_and_reproduced(folder, train):
    fault = {"DO": "weights[9]"}
    done = execute(train, fault)
    assert done.returncode == 1
    assert "IndexError" in done.stderr
    assert f"trainback replay {folder} --" in done.stderr
    code, result = command("replay", folder, "--", *train, variables=fault)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 7)
    assert (result["failure"]["kind"], result["failure"]["step"]) == ("exception", 37)
    assert result["failure"] == command("inspect", folder)[1]["failure"]
    assert trainback.Run(folder).batch(37).tolist() == [148, 149, 150, 151]

    code, result = command("replay", folder, "--", *train)
    assert (code, result["reproduced"]) == (0, "no")


def test_a_failure_that_the_script_catches_is_kept_and_replayed(folder, train):
    insisting = "with contextlib.suppress(FloatingPointError): run.log(loss=np.nan)"
    fault = {"AT": 25, "DO": insisting, "KEEP": 2}
    done = execute(train, fault)
    assert f"trainback replay {folder} --to=26 --" in done.stderr
    assert trainback.open(folder).snapshots == [0, 90, 100]
    [past] = command("inspect", folder)[1]["past_failures"]
    for which in ([folder, "--to", 26], [folder / past["path"]]):
        code, result = command("replay", *which, "--", *train, variables=fault)
        assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 25)
        assert (result["failure"]["kind"], result["failure"]["step"]) == ("nonfinite", 25)
    code, result = command("replay", folder, "--from", 0, "--", *train, variables=fault)
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", 100)


def test_a_failure_that_a_restart_got_past_is_kept_with_its_batch(folder, train, unbroken):
    fault = {"DO": "weights[9]"}
    execute(train, fault)
    assert succeed(train) == unbroken
    recorded = trainback.open(folder)
    assert (recorded.failure, [it.step for it in recorded.past_failures]) == (None, [37])
    assert trainback.Run(folder).batch(37).tolist() == [148, 149, 150, 151]
    code, result = command("replay", folder, "--from", 30, "--", *train, variables=fault)
    assert (code, result["reproduced"], result["failure"]["step"]) == (1, "identical", 37)
    assert command("verify", folder)[0] == 0


def test_a_failure_is_replayed_after_a_change_has_replaced_its_steps(folder, train):
    fault = {"DO": "weights[9]"}
    execute(train, fault)
    succeed(train, {"SHIFT": 1, "TRAINBACK_ON_CHANGE": "accept"})
    code, result = command("replay", folder, "--to", 38, "--", *train, variables=fault)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 7)


def test_the_hint_runs_a_module_as_it_was_run(tmp_path, folder, train):
    fault, module = {"DO": "1 / 0"}, [sys.executable, "-m", "train", folder]
    hint = f"to see it again: trainback replay {folder} -- python -m train {folder}\n"
    assert hint in execute(module, fault, cwd=tmp_path).stderr


def test_pdb_opens_on_the_failing_frame(folder, train):
    fault = {"DO": "run.log(loss=np.inf)"}
    execute(train, fault)
    questions = "p 'at', run.step, batch.sum().item()\nq\n"
    done = execute(["trainback", "replay", folder, "--pdb", "--", *train], fault, input=questions)
    assert done.returncode == 1
    assert "('at', 37, 598.0)" in done.stdout


@pytest.mark.parametrize(
    ("crash", "name"), [("ctypes.string_at(1)", "SIGSEGV"), ("os.abort()", "SIGABRT")]
)
def test_a_crash_is_recorded_and_reproduced(folder, train, unbroken, crash, name):
    assert execute(train, {"DO": crash, "EVERY": 1000}).returncode == -getattr(signal, name)
    failure = trainback.open(folder).failure
    assert (failure.kind, failure.step, failure.message) == ("signal", 37, f"it died of {name}")
    code, result = command("replay", folder, "--", *train, variables={"DO": crash})
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 37)
    assert result["failure"]["message"] == failure.message

    assert succeed(train) == unbroken
    assert trainback.open(folder).failure is None


def test_a_crash_after_the_script_was_changed_replays_the_new_history(folder, train):
    execute(train, {"DO": "raise KeyboardInterrupt"})
    changed = {"SHIFT": 1, "AT": 35, "DO": "os.abort()", "TRAINBACK_ON_CHANGE": "accept"}
    execute(train, changed)
    code, result = command("replay", folder, "--", *train, variables=changed)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 5)


def test_a_process_that_just_ends_is_no_failure_until_the_replay_ends_there_too(folder, train):
    fault = {"DO": "os._exit(9)"}
    execute(train, fault)
    result = command("inspect", folder)[1]
    assert (result["status"], result["unfinished"]["step"]) == ("ok", 37)
    code, result = command("replay", folder, "--", *train, variables=fault)
    assert (code, result["reproduced"], result["failure"]["step"]) == (1, "identical", 37)
    code, result = command("replay", folder, "--", *train)
    assert (code, result["reproduced"]) == (0, "identical")


@pytest.mark.parametrize(("every", "start"), [(10, []), (0, []), (10, ["--from", 0])])
def test_untracked_state_is_caught_by_replay(folder, train, every, start):
    forgetful = {"FORGET": 1, "EVERY": every}
    succeed(train, forgetful)
    code, result = command("replay", folder, *start, "--", *train, variables=forgetful)
    assert (code, result["status"], result["reproduced"]) == (3, "diverged", "no")
    assert result["step"] == trainback.open(folder).snapshots[-2]
    assert result["divergence"]["cause"] == "arithmetic"


@pytest.mark.parametrize(
    ("change", "step", "cause"),
    [
        ({"SHIFT": 1}, 30, "data"),
        ({"DO": "random.random()"}, 37, "rng"),
        ({"DO": "velocity += 1"}, 37, "arithmetic"),
    ],
)
def test_replay_says_what_moved_first(folder, train, change, step, cause):
    succeed(train)
    code, result = command("replay", folder, "--from", 30, "--", *train, variables=change)
    assert (code, result["step"], result["divergence"]["cause"]) == (3, step, cause)


def test_check_passes_an_exact_script_and_writes_no_run(folder, train):
    code, result = command("check", "--", *train)
    assert (code, result["status"], result["step"]) == (0, "ok", 100)
    assert "the whole program, of 100 steps" in result["message"]
    assert "at state 7, 50, 51." in result["message"]
    code, result = command("check", "--steps", 20, "--", *train)
    assert (code, result["step"]) == (0, 20)
    assert "Later steps, and any code between epochs, were not run" in result["message"]
    assert not folder.exists()


@pytest.mark.parametrize(
    ("fault", "step", "first", "cause", "words"),
    [
        ({"FORGET": 1}, 8, "weights", "untracked state", "own (numpy.Generator)"),
        ({"UNSEEDED": 1}, 1, "@random/numpy/state/key", "unseeded generator", "trainback.seed"),
        (
            {"AT": 4, "DO": "weights += os.getpid()"},
            5,
            "weights",
            "nondeterministic kernel",
            "modes",
        ),
    ],
)
def test_check_names_the_first_entry_and_the_cause(train, fault, step, first, cause, words):
    code, result = command("check", "--", *train, variables=fault)
    assert (code, result["step"], result["differs"][0], result["cause"]) == (3, step, first, cause)
    assert words in result["message"]


def test_wrong_calls_exit_with_2(tmp_path, folder, train):
    succeed(train)
    other = script(tmp_path, "import trainback; list(trainback.Run('x').steps([1], 2))", "other.py")
    for arguments, words in [
        (["replay", folder], "name it after --"),
        (["replay", folder, "--", "/no/such/program"], "cannot start /no/such/program"),
        (["replay", folder, "--", sys.executable, "-c", ""], "exited with code 0 before"),
        (["replay", folder, "--", *other], "this script tracks nothing"),
        (["replay", folder, "--to", 500, "--", *train], "there is no state 500"),
        (["replay", folder, "--set", "a=1", "--", *train], "only to the engine"),
        (["check"], "name the program"),
    ]:
        code, result = command(*arguments)
        assert (code, result["status"]) == (2, "error")
        assert words in result["message"]


@pytest.mark.parametrize(("handler", "code"), [("", 128 + signal.SIGTERM), ("yes", 7)])
def test_sigterm_finishes_the_step_and_saves(folder, train, unbroken, handler, code):
    done = execute(train, {"DO": "os.kill(os.getpid(), signal.SIGTERM)", "HANDLER": handler})
    assert (done.returncode, done.stdout) == (code, "handler ran\n" if handler else "")
    assert (trainback.open(folder).snapshots[-1], steps_done(folder)) == (38, 40)
    done = execute(train)
    assert done.stdout == unbroken
    assert "verified 2 repeated steps" in done.stderr


def test_a_failure_after_sigterms_snapshot_is_left_to_the_restart(folder, train, unbroken):
    dying = {"DO": "os.kill(os.getpid(), signal.SIGTERM); os.environ['AT'] = 'no number'"}
    assert execute(train, dying).returncode == 128 + signal.SIGTERM
    recorded = trainback.open(folder)
    assert (recorded.snapshots[-1], recorded.failure) == (38, None)
    assert succeed(train) == unbroken


@pytest.mark.parametrize("has_handler", [False, True])
def test_sigusr1_saves_and_the_run_goes_on(folder, train, unbroken, has_handler):
    variables = {"DO": "os.kill(os.getpid(), signal.SIGUSR1)", "HANDLER": "yes" * has_handler}
    printed = succeed(train, variables)
    assert printed == "handler ran\n" * has_handler + unbroken
    assert 38 in trainback.open(folder).snapshots


def test_ctrl_c_raises_and_leaves_a_run_that_resumes(folder, train, unbroken):
    done = execute(train, {"DO": "signal.raise_signal(signal.SIGINT)"})
    assert done.stderr.endswith("KeyboardInterrupt\n")
    assert (trainback.open(folder).failure, steps_done(folder)) == (None, 37)
    assert succeed(train) == unbroken


def test_a_forked_child_leaves_the_run_alone_however_it_ends(folder, train, unbroken):
    endings = ["sys.exit()", "1 / 0", "os.abort()", "signal.raise_signal(signal.SIGTERM)"]
    forks = f"for ending in {endings}: os.wait() if os.fork() else exec(ending)"
    assert succeed(train, {"DO": forks}) == unbroken
    assert (trainback.open(folder).failure, steps_done(folder)) == (None, 100)


def test_a_second_recorder_is_refused(folder, train):
    waiting = os.environ | {"DO": "sys.stdin.read()"}
    with started(train, env=waiting, stdin=subprocess.PIPE) as first:
        wait_for_step(first, folder, 37)
        assert "another process is recording" in execute(train).stderr
        assert trainback.Run(folder).step <= 30


def test_the_environment_is_recorded_from_a_fixed_list(tmp_path, folder, train):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (tmp_path / ".git" / "packed-refs").write_text(f"{'ab' * 20} refs/heads/main\n")
    variables = {"PYTHONHASHSEED": 11, "OMP_NUM_THREADS": 1, "CLOUD_KEY": "private"}
    succeed([*train, "--hub-token", "private", "--lr=3"], variables)
    facts = trainback.open(folder).environment
    assert (facts["hash seed"], facts["OMP_NUM_THREADS"], facts["git commit"]) == (
        "11",
        "1",
        "ab" * 20,
    )
    assert facts["command"].endswith("--hub-token '***' --lr=3")
    assert "private" not in json.dumps(facts)

    probe = {"AT": 95, "DO": "print('seed', os.environ['PYTHONHASHSEED'])", "OMP_NUM_THREADS": 3}
    done = execute(["trainback", "replay", folder, "--", *train], probe)
    assert "seed 11" in done.stdout
    assert "OMP_NUM_THREADS was 1 and is now 3" in done.stderr
