"""The commands on the run of a PyTorch script, with trainback.Run or under `trainback record`."""

import pytest
import torch
from safetensors.torch import load_file
from support import command, execute, script, succeed

import trainback

SCRIPT = """
    import os, sys
    import torch
    import trainback

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(100, 100), torch.nn.BatchNorm1d(100), torch.nn.Linear(100, 100)
    )
    model[2].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    rows = torch.randn(48, 100)
    if "SPOIL" in os.environ:
        rows[37] = torch.nan
    run = trainback.Run(sys.argv[1], every=4)
    run.track(model=model, optimizer=optimizer, head=model[2], criterion=torch.nn.MSELoss())
    if "CRITIC" in os.environ:
        run.track(nets={"critic": torch.nn.Linear(2, 1).bfloat16()})
    counts = "COUNT" in os.environ
    for item in run.steps(range(12) if counts else torch.utils.data.DataLoader(rows, 4)):
        x = rows[4 * item : 4 * item + 4] if counts else item
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        run.log(loss=loss)
        if run.step in (5, 11):
            torch.save(model.state_dict(), f"{sys.argv[1]}-{run.step + 1}.pt")
"""


@pytest.fixture
def train(tmp_path):
    return [*script(tmp_path, SCRIPT), tmp_path / "run"]


def test_export_gives_the_state_dict_of_any_state(tmp_path, train):
    succeed(train)
    file = tmp_path / "weights.safetensors"
    for step, options in ((12, []), (6, ["--step", 6, "--", *train])):
        assert command("export", train[-1], "-o", file, *options)[1]["step"] == step
        expected = dict(torch.load(f"{train[-1]}-{step}.pt"))
        torch.testing.assert_close(load_file(file), expected, rtol=0, atol=0)
    assert "name it after --" in command("export", train[-1], "-o", file, "--step", 6)[1]["message"]


def test_export_prefixes_several_models_or_takes_one(tmp_path, train):
    succeed(train, {"CRITIC": 1})
    words = ["trainback", "export", train[-1], "-o", file := tmp_path / "weights.safetensors"]
    assert "several models (model, nets.critic)" in execute(words).stderr
    assert {"model.0.weight", "nets.critic.bias"} < load_file(file).keys()
    succeed([*words, "--model", "nets.critic"])
    assert {name: it.dtype for name, it in load_file(file).items()} == dict.fromkeys(
        ("weight", "bias"), torch.bfloat16
    )
    assert "It has head, model, nets.critic" in execute([*words, "--model", "net"]).stderr


def test_the_headline_and_the_report_name_a_sample_that_is_all_nan(tmp_path, train):
    execute(train, {"SPOIL": 1})
    page = tmp_path / "report.html"
    succeed(["trainback", "report", train[-1], "-o", page, "--", *train], {"SPOIL": 1})
    for words in ("Step 9 failed in the data", "sample 37", "float32[100], all NaN"):
        assert words in page.read_text()


def test_a_replay_finds_the_data_at_fault_in_a_loop_over_a_counter(train):
    variables = {"SPOIL": 1, "COUNT": 1}
    execute(train, variables)
    code, result = command("replay", train[-1], "--", *train, variables=variables)
    assert (code, result["reproduced"], result["failure"]["where"]) == (1, "identical", "the data")
    assert result["explanation"]["phase"] == "input"


UNCHANGED = """
    import os
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    seen = {"count": 0, "key_from_the_data": "start"}
    for epoch in range(2):
        for x in torch.utils.data.DataLoader(torch.linspace(0, 1, 320).view(40, 8), 4, True):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            seen["count"] += 1
            seen["key_from_the_data"] = "text of a record"
            assert seen["count"] != int(os.environ.get("FAIL", 0))
    print(seen)
"""


def test_each_command_starts_an_unseeded_script_as_record_did(tmp_path):
    words = "--", *script(tmp_path, UNCHANGED)
    a, b, fork = tmp_path / "a", tmp_path / "b", tmp_path / "fork"
    for run in (a, b):
        succeed(["trainback", "record", "--out", run, "--every", 4, *words])

    asked = "--from", 5, "--print", "len(x)", "--break", "seen.count > 10"
    asked += "--watch", "model.0.bias"
    code, result = command("replay", a, *asked, "--", "trainback", "record", *words)
    assert (code, result["reproduced"], result["break"]["step"]) == (0, "identical", 11)
    assert [it["value"] for it in result["printed"]] == ["4"] * 7

    assert command("fork", a, "--at", 6, "--out", fork, *words)[0] == 0
    assert command("resume", fork, *words)[0] == 0
    assert trainback.open(fork).digest() == trainback.open(a).digest()

    code, result = command("bisect", a, b, *words)
    assert (code, result["step"]) == (1, 0)
    assert "hash seed" not in str(result)


def test_a_bundle_without_data_has_no_variable_of_a_recorded_script(tmp_path):
    words, failing = ("--", *script(tmp_path, UNCHANGED)), {"FAIL": 15}
    run, bundle = tmp_path / "run", tmp_path / "failure.tbk"
    execute(["trainback", "record", "--out", run, "--every", 4, *words], failing)
    assert "key_from_the_data" in succeed(["trainback", "inspect", run, "--step", 12])

    assert command("bundle", run, "-o", bundle, "--no-data")[1]["bundle"]["from"] == 0
    entries = [it["path"] for it in command("inspect", bundle, "--step", 0)[1]["entries"]]
    assert {it.partition("/")[0] for it in entries if it[0] != "@"} == {"model", "optimizer"}
    assert "@record/route" in entries and "@record/place" not in entries
    code, result = command("replay", bundle, *words, variables=failing)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 14)


def test_check_takes_an_unchanged_script(tmp_path):
    code, result = command("check", "--record", "--steps", 8, "--", *script(tmp_path, UNCHANGED))
    assert (code, result["reproduced"]) == (0, "identical")
