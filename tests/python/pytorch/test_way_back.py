"""A failure comes back in one step, however far back the last snapshot is."""

import re
import shutil

import pytest
from support import files_in
from warm import Warm, warm_python

import trainback

# $FAULT strikes at the sample that the second epoch reads in its fifth step.
SETUP = """
import os, sys, time, torch, tqdm
from torch import nn
from torch.utils.data import DataLoader, Dataset
torch.manual_seed(0)
torch.set_num_threads(1)
FAULT = os.environ.get("FAULT", "label")

class Points(Dataset):
    x, y, epoch = torch.randn(96, 6), torch.arange(96) % 3, 0
    def __len__(self):
        return 96
    def __getitem__(self, index):
        x, y = self.x[index], self.y[index]
        if self.epoch == 1 and index == int(os.environ.get("BAD", 50)):
            x = x * torch.nan if FAULT == "nan" else x[:5] if FAULT == "shape" else x
            y = y + 7 if FAULT == "label" else y
        return x, y

class Fragile(torch.optim.Adam):
    def step(self):
        if FAULT == "optimizer" and len(self.state) and self.state[weight]["step"] == 17:
            self.state[weight]["exp_avg"].mul_(0.9)
            raise RuntimeError("the optimizer broke")
        super().step()

class Meter:
    count, total = 0, 0.0
    def __init__(self):
        self.count, self.total = 0, 0.0
    def add(self, value):
        self.count, self.total = self.count + 1, self.total + value

def loss_of(x, y):
    print("step", file=sys.stderr)
    time.sleep(float(os.environ.get("SLEEP", 0)))
    return nn.functional.cross_entropy(model(x), y)

model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
weight, optimizer, points = model[0].weight, Fragile(model.parameters()), Points()
loader = DataLoader(points, 8, shuffle=True, num_workers=int(os.environ.get("WORKERS", 0)))
"""

WITH_RUN = """
import trainback
run = trainback.Run("run", every=1000)
counts = {"seen": 0, "labels": torch.zeros(())}
run.track(model=model, optimizer=optimizer, counts=counts)
for epoch in run.epochs(3):
    points.epoch = epoch
    for x, y in run.steps(loader):
        counts["seen"] += len(x)
        counts["labels"] += y.sum()
        loss = loss_of(x, y)
        loss.backward()
        if counts["seen"] % (8 * int(os.environ.get("ACCUMULATE", 1))) == 0:
            optimizer.step()
            optimizer.zero_grad()
        run.log(loss=loss)
"""

IN_A_FUNCTION = """
def train(epoch, step):
    waiting, began, correct = Meter(), time.time(), 0
    for i, (x, y) in enumerate(tqdm.tqdm(loader)):
        waiting.add(time.time() - began)
        step += 1
        correct += (y == 1).sum()
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        began = time.time()
    print(correct)
    return step

step = 0
for points.epoch in range(3):
    step = train(points.epoch, step)
"""

WITH_MICRO_BATCHES = """
def endless():
    while True:
        for batch in loader:
            yield batch
        points.epoch += 1

batches, step = endless(), 0
while step < 12:
    for _ in range(3):
        loss_of(*next(batches)).backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
"""

WITH_DRAWN_BATCHES = """
def draw(step):
    rows = torch.randint(96, (8,))
    return points.x[rows], points.y[rows] + 7 * (step == 17)

x, y = draw(0)
for step in range(30):
    loss = loss_of(x, y)
    x, y = draw(step + 1)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo", "tqdm") as it:
        yield it


def failed(python, folder, loop, **variables):
    script = Warm(python, folder, SETUP + loop)
    start = (
        [] if loop is WITH_RUN else ["trainback", "record", "--out", "run", "--every", 1000, "--"]
    )
    script.execute(*start, *script.words, **variables)
    return script, trainback.open(folder / "run").failure


def steps_in(script):
    return script.err.count("step\n")


@pytest.mark.parametrize(
    ("loop", "variables", "most_passes"),
    [
        (WITH_RUN, {}, 1),
        (WITH_RUN, {"FAULT": "nan"}, 1),
        (WITH_RUN, {"FAULT": "shape", "WORKERS": 1}, 0),
        (WITH_RUN, {"ACCUMULATE": 11}, 1),
        (IN_A_FUNCTION, {}, 1),
        (IN_A_FUNCTION, {"FAULT": "nan"}, 1),
        (IN_A_FUNCTION, {"FAULT": "shape", "WORKERS": 1}, 0),
        (WITH_MICRO_BATCHES, {}, 3),
        (WITH_DRAWN_BATCHES, {}, 1),
    ],
    ids=lambda it: "" if type(it) is not dict else "-".join(map(str, it.values())),
)
def test_a_failure_before_the_update_takes_one_step(python, tmp_path, loop, variables, most_passes):
    script, failure = failed(python, tmp_path, loop, **variables)
    before = files_in(tmp_path / "run")
    short = script.command("replay", "run", **variables)
    assert (short["reproduced"], short["verified_steps"]) == ("identical", 0), script.err
    assert steps_in(script) <= most_passes and "goes further back" not in script.err
    assert files_in(tmp_path / "run") == before

    long = script.command("replay", "run", "--from", 0, "--to", failure.step + 1, **variables)
    assert (long["reproduced"], long["verified_steps"]) == ("identical", failure.step)
    assert short["failure"] == long["failure"]


def test_a_nan_that_backward_is_given_by_keyword_takes_one_step(python, tmp_path):
    loop = WITH_RUN.replace("loss.backward()", "torch.autograd.backward(tensors=loss)")
    script, failure = failed(python, tmp_path, loop, FAULT="nan")
    result = script.command("replay", "run", FAULT="nan")
    assert failure.kind == "nonfinite"
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 0), script.err


def test_a_script_with_an_added_print_takes_one_step(python, tmp_path):
    script, _ = failed(python, tmp_path, IN_A_FUNCTION)
    edited = IN_A_FUNCTION.replace("    step = train", "    print(step)\n    step = train")
    edited = edited.replace("        step += 1", "        print(x.shape)\n        step += 1")
    (tmp_path / "train.py").write_text(SETUP + edited)
    result = script.command("replay", "run")
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 0), script.err


def test_a_failure_within_the_optimizer_goes_back_to_the_snapshot(python, tmp_path):
    script, failure = failed(python, tmp_path, WITH_RUN, FAULT="optimizer")
    result = script.command("replay", "run", FAULT="optimizer")
    assert (result["reproduced"], result["step"]) == ("identical", failure.step)
    assert result["verified_steps"] > 0 and "goes further back" in script.err


def test_a_failure_after_the_update_saves_no_state(python, tmp_path):
    loop = WITH_DRAWN_BATCHES + "    assert step != 9\n"
    script, _ = failed(python, tmp_path, loop)
    assert not (tmp_path / "run" / "rewound.tbs").exists()
    result = script.command("replay", "run")
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 9)
    assert "the state before step 9 was not saved" in script.err


def test_what_cannot_be_rewound_is_found_out(python, tmp_path):
    loop = WITH_DRAWN_BATCHES.replace("x, y = draw(0)", "x, y, shift = *draw(0), torch.zeros(600)")
    loop = loop.replace("loss_of(x, y)", "loss_of(x, y + 0 * shift.add_(1).long().sum())")
    script, _ = failed(python, tmp_path, loop)
    result = script.command("replay", "run")
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 17)
    assert "than the rewound state 17, since from there the step fails in another" in script.err


WITH_A_WRITE = """
import numpy as np
model.center, model.last = nn.Parameter(torch.ones(1), requires_grad=False), torch.ones(1)
model.register_buffer("table", torch.ones(1 << 17))
mean, huge, model.scores = np.ones(600), np.ones(600_000), np.zeros(4)
members, table, flawed = set(), {}, torch.tensor([torch.nan])
for step in range(20):
    x, y = points.x[step : step + 8], points.y[step : step + 8] + 7 * (step == 9)
    seen = weight, model.center, model.last, model.table, model.scores, mean, huge, flawed
    others = model[2].p, model.center.requires_grad, len(members), len(table)
    print("before", step, [it.sum().item() for it in seen], others, file=sys.stderr)
    WRITE
    optimizer.zero_grad()
    loss_of(x, y).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    "write",
    [
        "weight.data.clamp_(-0.01, 0.01)",
        "model.center.fill_(step)",
        "model.center.data.fill_(step)",
        "model.center.data = x[0, :1].clone()",
        "model.table.data[step] = 0",
        "model.center.requires_grad_(step == 9)",
        "members.add(step)",
        "mean[step] = 0",
        "huge += np.nan if step == 9 else 1",
    ],
)
def test_a_write_that_repeats_to_the_same_value_is_found_out(python, tmp_path, write):
    script, _ = failed(python, tmp_path, WITH_A_WRITE.replace("WRITE", write))
    (recorded,) = re.findall("before 9 .*", script.err)
    assert script.command("replay", "run")["reproduced"] == "identical"
    assert re.findall("before 9 .*", script.err)[-1] == recorded


def test_a_write_to_what_is_small_takes_one_step(python, tmp_path):
    write = (
        "model[2].p = step / 40; model.scores[:] = step; table[step] = weight.data.norm().item()"
    )
    write += "; model.last += 1; model.last = model.last * x.mean()"
    script, _ = failed(python, tmp_path, WITH_A_WRITE.replace("WRITE", write))
    recorded = re.findall("before 9 .*", script.err)
    result = script.command("replay", "run")
    assert re.findall("before 9 .*", script.err) == recorded != []
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 0), script.err


def test_a_script_that_catches_failures_trains_to_its_own_bits(python, tmp_path):
    loop = """
model.scale, decay = torch.ones(()), torch.ones(())
for points.epoch in range(3):
    for x, y in loader:
        loss = loss_of(x, y) * model.scale.mul_(0.9) * decay.mul_(0.9)
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        optimizer.zero_grad()
print([it.numpy().tobytes() for it in model.state_dict().values()], torch.rand(1).item())
"""
    script = Warm(python, tmp_path, SETUP + loop)
    plain = script.execute(*script.words, FAULT="nan")
    recorded = script.train(True, FAULT="nan")
    assert (recorded.returncode, recorded.stdout) == (0, plain.stdout)
    assert not (tmp_path / "run" / "rewound.tbs").exists()


def test_an_epoch_that_ends_by_an_exception_saves_nothing(python, tmp_path):
    loop = """
for points.epoch in range(2):
    batches = iter(loader)
    try:
        while True:
            loss_of(*next(batches)).backward()
            optimizer.step()
    except StopIteration:
        print(os.path.exists("run/rewound.tbs"), file=sys.stderr)
"""
    script, _ = failed(python, tmp_path, loop)
    assert "False\n" in script.err
    result = script.command("replay", "run")
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 0), script.err


def test_a_restart_goes_on_from_the_snapshot_and_drops_the_rewound_state(python, tmp_path):
    script, _ = failed(python, tmp_path, WITH_RUN)
    assert (tmp_path / "run" / "rewound.tbs").exists()
    assert script.execute(*script.words, FAULT="").returncode == 0
    assert not (tmp_path / "run" / "rewound.tbs").exists()
    (whole := tmp_path / "whole").mkdir()
    failed(python, whole, WITH_RUN, FAULT="")
    assert trainback.open(whole / "run").digest() == trainback.open(tmp_path / "run").digest()


def test_a_long_replay_leaves_a_state_for_the_next(python, tmp_path):
    cache, run = tmp_path / "cache", tmp_path / "run"
    slow = {"SLEEP": 0.15, "XDG_CACHE_HOME": cache, "TRAINBACK_CACHE_SIZE": "1 MB"}
    script, _ = failed(python, tmp_path, WITH_DRAWN_BATCHES + "    assert step != 9\n")
    before = files_in(run)
    first, second = (script.command("replay", "run", **slow) for _ in range(2))
    assert (first["verified_steps"], second["verified_steps"], steps_in(script)) == (9, 0, 1)
    assert (second["reproduced"], second["digest"]) == ("identical", first["digest"])
    assert files_in(run) == before
    assert (
        script.command("replay", "run", "--from", 2, **slow | {"SLEEP": 0})["verified_steps"] == 7
    )

    (cached,) = cache.rglob("*.tbs")
    cached.write_bytes(cached.read_bytes()[:-9])
    assert script.command("replay", "run", **slow | {"SLEEP": 0})["verified_steps"] == 9

    shutil.rmtree(run)  # Another run in its place finds nothing, and pushes the old state out.
    script, _ = failed(
        python, tmp_path, "torch.manual_seed(1)" + WITH_DRAWN_BATCHES + "    assert step != 9\n"
    )
    size = {"TRAINBACK_CACHE_SIZE": cached.stat().st_size * 3 // 2}
    assert script.command("replay", "run", **slow | size)["verified_steps"] == 9
    assert len([*cache.rglob("*.tbs")]) == 1 and not cached.exists()
