"""bundle, fork, bisect and --break on a script with no framework."""

import shutil

import pytest
from support import NO_UNPICKLING, command, execute, script, succeed

import trainback

SCRIPT = """
    import os, sys
    import numpy as np
    import trainback

    setting = os.environ.get
    exec(setting("FIRST", ""))
    np.random.seed(0)
    weights = np.zeros(4)

    class Data:
        def __iter__(self):
            assert not setting("NO_DATA")
            for number in range(10):
                yield np.random.random(4) + number

    run = trainback.Run(sys.argv[1], every=8)
    run.track(weights=weights)
    for batch in run.steps(Data(), epochs=3):
        weights += batch * np.random.random(4)
        if sys.argv[1].endswith("flipped") and run.step == 13:
            weights.view(np.uint64)[2] ^= 1 << 20
        if run.step == int(setting("FAIL", -1)):
            raise ValueError("planted")
        run.log(loss=weights.sum())
"""


@pytest.fixture
def train(tmp_path):
    words = script(tmp_path, SCRIPT)
    return lambda name: [*words, tmp_path / name]


def test_a_bundle_replays_over_an_epoch_without_the_data_or_pickle(tmp_path, train):
    failing, bundle = {"FAIL": 21, "FIRST": NO_UNPICKLING}, tmp_path / "failure.tbk"
    assert "trainback bundle" in execute(train("a"), failing).stderr
    making = ["bundle", tmp_path / "a", "-o", bundle, "--from", 18, "--", *train("a")]
    assert command(*making, variables=failing)[0] == 0
    _, original = command("replay", tmp_path / "a", "--", *train("a"), variables=failing)
    shutil.rmtree(tmp_path / "a")

    code, result = command("replay", bundle, "--", *train("a"), variables=failing | {"NO_DATA": 1})
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 3)
    assert (result["failure"], result["digest"]) == (original["failure"], original["digest"])
    assert command("replay", bundle, "--", *train("a"), variables={"NO_DATA": 1})[0] == 0
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(("step", "variables"), [(21, {}), (16, {"NO_DATA": 1})])
def test_without_the_script_a_bundle_starts_at_a_snapshot(tmp_path, train, step, variables):
    failing, bundle = {"FAIL": step}, tmp_path / "failure.tbk"
    execute(train("a"), failing)
    assert command("bundle", tmp_path / "a", "-o", bundle)[1]["bundle"]["from"] == 16
    code, result = command("replay", bundle, "--", *train("b"), variables=failing | variables)
    assert (code, result["reproduced"]) == (1, "identical")


def test_forks_go_on_exactly_or_without_some_batches(tmp_path, train):
    succeed(train("a"))
    command("fork", tmp_path / "a", "--at", 11, "--out", tmp_path / "same", "--", *train("a"))
    command("fork", tmp_path / "a", "--at", 8, "--out", tmp_path / "less", "--skip-steps", "9..11")
    succeed(train("same"))
    succeed(train("less"))
    assert trainback.open(tmp_path / "same").digest() == trainback.open(tmp_path / "a").digest()
    assert trainback.open(tmp_path / "less").snapshots[-1] == 27
    _, result = command("replay", tmp_path / "less", "--from", 8, "--", *train("less"))
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 19)


def test_one_bit_of_one_weight_is_bisected(tmp_path, train):
    succeed(train("a"))
    succeed(train("flipped"))
    runs = tmp_path / "a", tmp_path / "flipped"
    code, result = command("bisect", *runs, "--", *train("a")[:-1], "{}")
    assert (code, result["step"], result["cause"], result["exact"]) == (1, 14, "arithmetic", True)
    assert [(it["path"], it["first"]) for it in result["differences"]] == [("weights", 2)]
    assert command("bisect", *runs)[1]["step"] == 14


def test_break_stops_at_the_first_step_that_meets_it(tmp_path, train):
    succeed(train("a"))
    first = next(it.step for it in trainback.open(tmp_path / "a").journal() if it.loss > 100)
    words = ["--break", "loss > 100", "--watch", "batch", "--", *train("a")]
    code, result = command("replay", tmp_path / "a", *words)
    assert (code, result["step"], len(result["watched"])) == (0, first, first + 1)
    assert first % 10 <= result["watched"][-1]["tensors"][0]["min"] < first % 10 + 1
