"""explain, bisect and check name an operator, with its module and the script's line."""

import textwrap

import pytest
from warm import Warm, warm_python

SCRIPT = """\
import os, random
import numpy as np, torch, trainback
from torch import nn
from torch.nn import functional as F

trainback.seed(0)

class Head(nn.Module):
    def forward(self, x):
        {head}
        return x

model = nn.Sequential(nn.Linear(4, 8), Head(), nn.Linear(8, 1))
optimizer = torch.optim.{optimizer}
scaler = torch.amp.GradScaler("cpu", enabled={scales})
batches = torch.utils.data.DataLoader(torch.linspace(0, 1, 160).view(40, 4), 4)
{setup}
if "RUN" in os.environ:
    run = trainback.Run(os.environ["RUN"], every=3)
    run.track(model=model, optimizer=optimizer, scaler=scaler)
    batches = run.steps(batches)
for x in batches:
    step = int(x[0, 0] * 10)
    y = model(x)
    {body}
    loss = y.square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if "RUN" in os.environ:
        run.log(loss=loss)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo") as found:
        yield found


class Planted(Warm):
    def __init__(self, python, folder, head="", body="", setup="", **options):
        parts = {"head": (head, 8), "body": (body, 4), "setup": (setup, 0)}
        parts = {
            name: textwrap.indent(textwrap.dedent(text), " " * depth).strip()
            for name, (text, depth) in parts.items()
        }
        options = {"optimizer": "SGD(model.parameters(), 0.01)", "scales": False} | options
        self.text = SCRIPT.format(**parts, **options)
        super().__init__(python, folder, self.text)

    def at(self, mark="# here"):
        (line,) = [n for n, it in enumerate(self.text.splitlines(), 1) if mark in it]
        return f"at train.py:{line}"


HARMLESS = """
    mask = torch.arange(8) > 5
    y = y + torch.zeros(8).masked_fill(mask, -torch.inf).softmax(0).sum()
    y = y + (~mask).float().log().exp().sum()
    accuracy = (x[x > 9].sum() / 0).item()
    scratch = torch.empty(4, 2)
    scratch.index_fill_(1, torch.tensor(0), 1.0)
    y = y * scratch[:, :1] + torch.where(x > 9, (x - 9).sqrt(), 0).sum()
"""
FUNCTION = """
    class Rooted(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 1
        @staticmethod
        def backward(context, gradient):
            return gradient / (step != 4)  # within
"""
# The parts of the script, the operator's name, its phase, its step, and the step that fails.
NANS = {
    "in functional code, after harmless ones": (
        {"body": HARMLESS + "    y = y + torch.log(x - (step == 5) * 9 + 1).mean()  # here"},
        ("log {here}", "forward", 5, 5),
    ),
    "an Inf that becomes a NaN in a later module": (
        {"head": "x = x / (step != 5)  # here"},
        ("div {here} in model.1 (Head)", "forward", 5, 5),
    ),
    "in the backward pass": (
        {"head": "x = x + (x - x.detach() + (step != 4)).sqrt()  # here\nx = x * 2"},
        ("div (SqrtBackward0) {here} in model.1 (Head)", "backward", 4, 5),
    ),
    "in the backward pass of a write to a view": (
        {"head": "x = x.abs() * (step != 4) * 1\nx[:, :2].pow_(0.5)  # here\nx = x + 1"},
        ("pow (CopySlices) {here} in model.1 (Head)", "backward", 4, 5),
    ),
    "in a Function's backward pass": (
        {"setup": FUNCTION, "body": "y = Rooted.apply(y)  # here"},
        ("div (RootedBackward {within}) {here}", "backward", 4, 5),
    ),
    "after a loss scaler's overflow": (
        {
            "scales": True,
            "body": "y = y * 1e18 ** (step == 6)\ny = y + (y * 0 + (step == 7) * 2).acos()  # here",
        },
        ("acos {here}", "forward", 7, 7),
    ),
    "a row that is all masked": (
        {"head": "x = x.masked_fill(x * 0 + step == 5, -torch.inf)\nx = x.softmax(1)  # here"},
        ("_softmax {here} in model.1 (Head)", "forward", 5, 5),
    ),
    "memory that was never written": (
        {"body": "z = torch.empty(4)  # here\nz[: 4 - (step == 5)] = 0\ny = y + z"},
        ("empty {here}", "forward", 5, 5),
    ),
    "in the optimizer": (
        {
            "optimizer": "Adam(model.parameters(), eps=0, foreach=True)",
            "head": "x = x * (torch.arange(8) > 0)",
        },
        ("_foreach_addcdiv_ {step} in optimizer (Adam)", "optimizer", 0, 1),
    ),
}


def name_in(program, name):
    marks = {"here": "# here", "within": "# within", "step": "scaler.step"}
    return name.format(**{key: program.at(it) for key, it in marks.items() if it in program.text})


@pytest.mark.parametrize("case", NANS)
def test_a_nan_is_traced_to_its_operator(python, tmp_path, case):
    parts, (name, phase, step, failing) = NANS[case]
    program = Planted(python, tmp_path, **parts)
    program.train(False)
    result, name = program.command("replay", "run"), name_in(program, name)
    assert (result["reproduced"], result["step"]) == ("identical", failing)
    assert result["failure"]["where"] == name
    assert f"{name} in step {step} is the first to hold" in result["failure"]["message"]
    found = result["explanation"]
    assert (found["operation"], found["phase"], found["step"]) == (name, phase, step)


def test_explain_names_the_log_of_a_negative_number_in_an_unchanged_script(python, tmp_path):
    # The model's input holds the NaN, and yet the data is not at fault.
    body = "x = torch.log(x + 1 - (x[:, :1] * 160 // 4 == 21) * 9)  # here\ny = model(x)"
    program = Planted(python, tmp_path, body=body)
    program.text = program.text.replace("y = model(x)", "pass", 1)
    (tmp_path / "train.py").write_text(program.text)
    program.train(True)
    result = program.command("explain", "run")
    assert (result["reproduced"], result["failure"]["where"]) == (
        "identical",
        f"log {program.at()}",
    )
    assert result["failure"]["records"] == [{"index": 21}]
    (operand,) = result["explanation"]["inputs"]
    assert (operand["shape"], operand["nonfinite"]) == ([4, 4], 0) and operand["min"] < 0


def test_a_portable_script_has_the_same_operators(python, tmp_path):
    parts, (name, *_) = NANS["in the backward pass"]
    program = Planted(python, tmp_path, setup="trainback.portable()", body=HARMLESS, **parts)
    program.train(False)
    result = program.command("replay", "run")
    assert (result["reproduced"], result["failure"]["where"]) == (
        "identical",
        name_in(program, name),
    )


def test_the_verified_replay_is_not_watched(python, tmp_path):
    """PyTorch computes the gradient of prod in another way under a dispatch mode."""
    body = "y = y + (0.9 - (step == 5) * 9 + y * 0).log()  # here"
    program = Planted(python, tmp_path, head="x = x * (x + 1.1).prod(1, True)", body=body)
    program.train(False)
    result = program.command("replay", "run", "--from", 3)
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 2)
    assert result["failure"]["where"] == f"log {program.at()}"


NOISY = """
    @torch.library.custom_op("planted::noisy", mutates_args=())
    def noisy(x: torch.Tensor) -> torch.Tensor:
        return x + random.SystemRandom().random() * 1e-3

    noisy.register_autograd(lambda _, gradient: gradient)
"""
NOISY_HEAD = """
    torch.empty(64).index_fill_(0, torch.tensor(0), 1.0)
    x = noisy(x) if step >= 4 else x  # here
"""


def two_runs(program, under_record=False, **variables):
    words = program.words
    program.train(under_record)
    (program.folder / "run").rename(program.folder / "other")
    program.words = words
    program.train(under_record, **variables)


@pytest.mark.parametrize("under_record", [False, True])
def test_an_operator_that_is_not_deterministic_is_named(python, tmp_path, under_record):
    program = Planted(python, tmp_path, setup=NOISY, head=NOISY_HEAD)
    name = f"planted::noisy {program.at()} in model.1 (Head)"
    expected = {"step": 4, "name": name, "inputs_agree": True}
    two_runs(program, under_record)
    assert program.command("bisect", "run", "other")["operator"] == expected
    checked = program.command("check", "--steps", 6, *["--record"] * under_record)
    assert checked["operator"] == expected
    assert f"{name} is the first operator whose output differs" in checked["message"]


def test_a_difference_from_outside_is_named_where_it_comes_in(python, tmp_path):
    program = Planted(python, tmp_path, body="y = y * (1 + random.SystemRandom().random())  # here")
    program.words = ["env", "RUN=run", *program.words]
    found = program.command("check", "--steps", 2)["operator"]
    assert found == {"step": 0, "name": f"mul {program.at()}", "inputs_agree": False}


def test_bisect_names_the_sum_whose_order_follows_the_threads(python, tmp_path):
    setup = "torch.set_num_threads(int(os.environ.get('THREADS', 1)))"
    program = Planted(
        python, tmp_path, setup=setup, body="y = y + torch.randn(99_999).sum()  # here"
    )
    two_runs(program, THREADS=2)
    result = program.command("bisect", "run", "other")
    assert result["cause"] == "environment"
    assert (result["operator"]["name"], result["operator"]["inputs_agree"]) == (
        f"sum {program.at()}",
        True,
    )
