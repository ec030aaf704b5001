"""Runs the Python examples of the manual and of the README, as the pages have them.

It is in this suite since the README uses both PyTorch and Keras. Each page is a script of its own.
"""

import importlib.util
import re
import shlex
import textwrap
from pathlib import Path

import pytest
from support import command, script, succeed
from warm import Warm

import trainback

ROOT = Path(__file__).parents[3]
NEEDS_TORCH = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="no PyTorch")

# What a page leaves to its reader.
STEP = """\
loss = torch.nn.functional.mse_loss(model(x), y)
optimizer.zero_grad(), loss.backward(), optimizer.step()
"""
READERS_OWN = """\
import keras, numpy, torch, tensorflow, trainback
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters())
scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*torch.ones(2, 8, 4)), 2)
keras_model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
keras_model.compile("sgd", "mse")
dataset = tensorflow.data.Dataset.from_tensor_slices((*numpy.ones((2, 8, 4), "f4"),)).batch(2)
"""
RUN_FILE = """
data = { format = "csv", files = "points.csv", pipeline = [{ op = "batch", size = 2 }] }
model = { input = "x", target = "y" }
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def with_steps(text):
    return re.sub(r"(?m)^( +)\.\.\..*\n", lambda it: textwrap.indent(STEP, it[1]), text)


def expect_every_run_trained(text):
    folders = re.findall(r'Run\("(.+?)"', text)
    assert folders
    for recorded in map(trainback.open, folders):
        journal = recorded.journal()
        assert (recorded.failure, recorded.snapshots[-1]) == (None, len(journal))
        assert journal[0].loss != journal[-1].loss


@NEEDS_TORCH
def test_the_manual(tmp_path):
    (tmp_path / "mlp.toml").write_text(RUN_FILE)
    (tmp_path / "points.csv").write_text("x,y\n1,2\n3,4\n")
    text = with_steps("".join(blocks("docs/python.md", "python")))
    printed = succeed(script(tmp_path, text, "all.py"))
    expect_every_run_trained(text)
    assert "Record(file='points.csv', index=0, offset=4)" in printed
    assert trainback.open("runs/a").digest(100) in printed

    script(tmp_path, blocks("docs/python.md", "python")[0])
    lines = [it for block in blocks("docs/python.md", "sh") for it in block.splitlines()]
    calls = [shlex.split(it, comments=True) for it in lines if it.startswith("trainback ")]
    results = [command(*words[1:]) for words in calls[:2]]
    assert [(code, result["status"]) for code, result in results] == [(0, "ok")] * 2
    assert results[1][1]["reproduced"] == "identical"


@NEEDS_TORCH
def test_the_readme(tmp_path):
    text = with_steps("".join(blocks("README.md", "python")))
    succeed(script(tmp_path, READERS_OWN + text))
    expect_every_run_trained(text)


def test_the_page_on_tensorflow(tf_python, tmp_path):
    (text,) = blocks("docs/tensorflow.md", "python")
    page = Warm(tf_python, tmp_path, text)
    assert page.execute(*page.words).returncode == 0
