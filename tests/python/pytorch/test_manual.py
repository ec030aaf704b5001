"""Runs the commands and the Python examples of the manual, as its pages have them."""

import re
import textwrap

import pytest
from manual import PAGES, ROOT, blocks, blocks_with_runners, follow, shell_blocks
from support import EXAMPLES
from warm import Warm, warm_python

import trainback

EXAMPLE = (EXAMPLES / "train.py").read_text()
# What a page leaves to its reader.
SCRIPTS = {
    "docs/portable.md": EXAMPLE,
    "docs/python.md": blocks("docs/python.md", "python")[0],
    "docs/ranks.md": EXAMPLE.replace(
        "model = Net()",
        "torch.distributed.init_process_group('gloo')\n"
        "model = nn.parallel.DistributedDataParallel(Net())",
    ).replace("(x[:12], y)", "(x, y.long()[:0])"),
    "docs/restarts.md": EXAMPLE.replace('default="shape"', 'default="none"'),
}
STEP = """\
loss = torch.nn.functional.mse_loss(model(x), y)
optimizer.zero_grad(), loss.backward(), optimizer.step()
"""
RUN_FILE = """
data = { format = "csv", files = "points.csv", pipeline = [{ op = "batch", size = 2 }] }
model = { input = "x", target = "y" }
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo") as it:
        yield it


# That on buckets is followed in the suite that has a server.
@pytest.mark.parametrize(
    "page", [it for it in PAGES if any(shell_blocks(it)) and "buckets" not in it]
)
def test_the_commands_of(page, python, tmp_path):
    if page in SCRIPTS:
        (tmp_path / "train.py").write_text(SCRIPTS[page])
    if page == "docs/python.md":
        assert Warm(python, tmp_path, SCRIPTS[page]).execute(python, "train.py").returncode == 0
    follow(page, tmp_path, python)
    assert trainback.open(next((tmp_path / "runs").iterdir())).journal()


def test_the_examples_of_the_page_on_python(python, tmp_path):
    (tmp_path / "mlp.toml").write_text(RUN_FILE)
    (tmp_path / "points.csv").write_text("x,y\n1,2\n3,4\n")
    text = "".join(blocks("docs/python.md", "python"))
    text = re.sub(r"(?m)^( +)\.\.\..*\n", lambda it: textwrap.indent(STEP, it[1]), text)
    done = Warm(python, tmp_path, text).execute(python, "train.py")
    assert done.returncode == 0
    for folder in "runs/a", "runs/b":
        recorded = trainback.open(tmp_path / folder)
        journal = recorded.journal()
        assert (recorded.failure, recorded.snapshots[-1]) == (None, len(journal))
        assert journal[0].loss != journal[-1].loss
    assert "Record(file='points.csv', index=0, offset=4)" in done.stdout.decode()
    assert trainback.open(tmp_path / "runs/a").digest(100) in done.stdout.decode()


def unrun_blocks(page, markdown):
    return [text for text, runner in blocks_with_runners(page, markdown) if runner is None]


def test_every_block_is_run():
    for page in PAGES:
        assert unrun_blocks(page, (ROOT / page).read_text()) == [], page


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "import trainback\n"),
        ("bash", "trainback selftest\n"),
        ("text", "trainback selftest\n"),
        ("console", "trainback selftest\n"),
        ("sh", "trainback selftest\nls runs\n"),
        ("sh", "pip install trainback\n"),
    ],
)
def test_a_block_that_nothing_runs_is_noticed(language, text):
    assert unrun_blocks("docs/store.md", f"```{language}\n{text}```\n") == [text]


def test_every_link_leads_somewhere():
    def anchors_in(path):
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in titles}

    for page in (ROOT / it for it in PAGES):
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors_in(target)), (page, name)
