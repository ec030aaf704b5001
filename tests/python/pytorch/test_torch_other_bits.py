"""Replays in which the bits are hard to keep: of compiled code, and on another processor."""

import sys

import pytest
import torch
from support import IS_THOROUGH
from warm import Warm, warm_python

SCRIPT = """
    import os, torch, trainback

    trainback.seed(1)
    layers = torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.Dropout(0.1)
    model = torch.nn.Sequential(*layers, torch.nn.Softmax(1), torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = torch.arange(320.0).reshape(20, 16) / 64
    rows[17] = 3e38

    def loss_of(x):
        return model(x).square().mean()

    if (compiled := os.environ.get("COMPILED")) == "module":
        model = torch.compile(model, backend=os.environ["BACKEND"], fullgraph=True)
    elif compiled == "function":
        loss_of = torch.compile(loss_of, backend=os.environ["BACKEND"])
    batches = torch.utils.data.DataLoader(rows, batch_size=2)
    if "RUN" in os.environ:
        run = trainback.Run(os.environ["RUN"], every=3)
        run.track(model=model, optimizer=optimizer)
        batches = run.steps(batches)
    for x in batches:
        optimizer.zero_grad()
        (loss := loss_of(x)).backward()
        optimizer.step()
        if "RUN" in os.environ:
            run.log(loss=loss)
"""
# The default one spends a minute in the C++ compiler.
BACKEND = "inductor" if IS_THOROUGH else "eager"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo") as found:
        yield found


@pytest.mark.parametrize(("compiled", "under_record"), [("module", False), ("function", True)])
def test_compiled_code_is_replayed_exactly_and_seen_into(python, tmp_path, compiled, under_record):
    variables = {"COMPILED": compiled, "BACKEND": BACKEND}
    program = Warm(python, tmp_path, SCRIPT)
    program.train(under_record, **variables)
    result = program.command("explain", "run", **variables)
    assert (result["reproduced"], result["failure"]["records"]) == ("identical", [{"index": 17}])
    assert result["failure"]["where"].endswith(".1 (LayerNorm)")
    assert result["explanation"]["operation"] == result["failure"]["where"]

    if under_record:
        stop = program.command("replay", "run", "--break", "max(input/*0) > 2", **variables)
        assert (stop["code"], stop["break"]["step"]) == (0, 4)
    else:
        looks = ["--watch", "activation/*3", "--from", 6, "--to", 8]
        result = program.command("replay", "run", *looks, **variables)
        assert (result["reproduced"], result["verified_steps"]) == ("identical", 2)
        assert [it["tensors"][0]["shape"] for it in result["watched"]] == [[2, 16]] * 2
    assert "no tensor matches" not in program.err


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="it has no other kernels"
)
def test_a_bundle_shows_its_steps_unverified_on_another_processor(python, tmp_path):
    program = Warm(python, tmp_path, SCRIPT)
    program.train(False)
    program.command("bundle", "run", "-o", "calm.tbk", "--from", 3, "--to", 8)
    program.words[-2] = sys.executable  # The kernels are chosen once in a process.
    result = program.command("replay", "calm.tbk", "--watch", "loss", ATEN_CPU_CAPABILITY="default")
    assert [it["step"] for it in result["watched"]] == [3, 4, 5, 6, 7]
    assert result["code"] == 0 and "reproduced" not in result and result["verified_steps"] < 5
    assert "not verified" in result["message"] and "ATEN_CPU_CAPABILITY" in result["message"]

    program.words[-2] = str(python)
    (tmp_path / "train.py").write_text((tmp_path / "train.py").read_text().replace("square", "abs"))
    assert program.command("replay", "calm.tbk")["code"] == 3
