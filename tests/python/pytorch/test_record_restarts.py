"""What a restart under `record` allows, what stops it, and what it leaves of the script's files."""

import signal

import pytest
from recorded import expect_exact, plain, record, write
from support import files_in

import trainback

SETUP = """
X = torch.randn(48, 4); Y = X.sum(1, keepdim=True)
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), float(os.environ.get("RATE", 0.01)))
loader = DataLoader(TensorDataset(X, Y), int(os.environ.get("SIZE", 4)), shuffle=True)
def step(x, y):
    loss = (model(x) - y).pow(2).mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step(); tick()
    return loss.item()
"""
EPOCHS = """
weight = float(os.environ.get("WEIGHT", 1))
try:
    for epoch in range(int(os.environ.get("EPOCHS", 3))):
        for x, y in loader:
            step(x, y * weight)
        weight /= 2
finally:
    open("last", "w").write("saved")
show(model)
"""


def killed(folder, text, at=17, **options):
    write(folder, SETUP + text, options.pop("seeded", True))
    done = record(folder, KILL_AT=at, **options)
    assert done.code == -signal.SIGKILL, done.err
    return done


def stop_of(folder, **variables):
    def kept():  # A kill may leave a snapshot half written, and the next start removes that.
        return {
            path: it for path, it in files_in(folder / "run").items() if path.suffix != ".partial"
        }

    before, done = kept(), record(folder, **variables)
    assert done.code == 1 and kept().keys() == before.keys() and kept() == before
    assert done.err.splitlines()[-1].startswith("trainback.Error: ")
    return done.err.splitlines()[-1]


def test_it_says_what_it_found_and_repeats_only_the_steps_since_the_snapshot(tmp_path):
    first = killed(tmp_path, EPOCHS, at=19, every=5)
    assert first.err.splitlines() == [
        "trainback: recording to run; a step is one iteration of the loop at train.py:21",
        "trainback: the state is model, optimizer, the random generators, and whatever else the "
        "loop changes, such as weight",
    ]
    newest = trainback.open(tmp_path / "run").snapshots[-1]
    done = record(tmp_path, every=5)
    assert (done.ticks, done.result) == (36 - newest, plain(tmp_path).result)
    again = record(tmp_path, every=5)
    assert (again.ticks, again.result) == (0, done.result) and "is finished" in again.err


def test_a_finished_run_can_be_given_more_epochs(tmp_path):
    write(tmp_path, SETUP + EPOCHS)
    record(tmp_path, EPOCHS=2)
    more = record(tmp_path, EPOCHS=4)
    assert (more.ticks, more.result) == (24, plain(tmp_path, EPOCHS=4).result)


def test_a_later_phase_can_be_given_more_epochs(tmp_path):
    text = """
def fit(epochs):
    for epoch in range(epochs):
        for x, y in loader:
            step(x, y)
more = int(os.environ["EPOCHS"])
fit(1)
fit(more)
show(model)
"""
    write(tmp_path, SETUP + text)
    record(tmp_path, EPOCHS=1)
    more = record(tmp_path, EPOCHS=3)
    assert (more.ticks, more.result) == (24, plain(tmp_path, EPOCHS=3).result)


def test_the_place_survives_edits(tmp_path):
    killed(tmp_path, EPOCHS)
    edited = EPOCHS.replace("in loader:", "in (loader):\n            print(epoch)")
    edited = edited.replace('int(os.environ.get("EPOCHS", 3))', "3")
    write(tmp_path, SETUP + "for epoch in 'ab': time.time()\n" + edited)
    done = record(tmp_path)
    assert "verified" in done.err and done.result == plain(tmp_path).result


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"RATE": 0.02}, "lr was 0.01 and is now 0.02"),
        ({"SIZE": 8}, "the batch size was 4 and is now 8"),
        ({"WEIGHT": 3}, "`weight` began as 1.0 and now begins as 3.0"),
    ],
)
def test_another_setting_stops_it_before_the_script_can_save(tmp_path, change, cause):
    killed(tmp_path, EPOCHS)
    assert cause in stop_of(tmp_path, **change)
    assert not (tmp_path / "last").exists()


def test_another_rate_applies_once_it_is_accepted(tmp_path):
    killed(tmp_path, EPOCHS)
    assert record(tmp_path, RATE=0.02, TRAINBACK_ON_CHANGE="accept").code == 0
    assert trainback.open(tmp_path / "run").tensors()["optimizer/param_groups/0/lr"] == 0.02


def test_a_script_that_has_lost_its_loop_stops(tmp_path):
    killed(tmp_path, EPOCHS)
    write(tmp_path, SETUP + "for batch in loader:\n    step(*batch)\n")
    assert "no longer enters the loop" in stop_of(tmp_path)


@pytest.mark.parametrize(
    ("made", "used", "named"),
    [
        ("digest = hashlib.md5()", "digest.update(b'x')", "`digest`, a _hashlib.HASH"),
        ("import heapq; odd = heapq.merge(range(99))", "next(odd)", "`odd`, a generator"),
        ("day = None", "day = [day, memoryview(b'x')][1:]", "`day[0]`, a memoryview"),
    ],
)
def test_what_cannot_be_stored_is_named_at_once(tmp_path, made, used, named):
    text = f"{made}\nfor epoch in range(3):\n    for x, y in loader:\n        step(x, y); {used}\n"
    assert named in killed(tmp_path, text, at=3, every=1000).err
    record(tmp_path, out="run", KILL_AT=17)
    assert named in stop_of(tmp_path)


def test_a_hook_that_no_restart_would_register_stops_it(tmp_path):
    text = """
for epoch in range(3):
    for x, y in loader:
        step(x, y)
    if epoch == 0:
        model[0].register_forward_hook(lambda *_: None)
"""
    assert "changed the layers or hooks of `model.0`" in killed(tmp_path, text, at=21).err
    assert "the layers or hooks of `model.0`" in stop_of(tmp_path)


def test_a_loop_that_cannot_be_moved_is_named_at_once(tmp_path):
    text = "def fit():\n    for x, y in loader:\n        step(x, y)\n[fit() for _ in range(3)]\n"
    cause = "one statement enters the loop at train.py:18 again and again"
    assert cause in killed(tmp_path, text, at=21).err
    assert cause in stop_of(tmp_path)


def test_a_gradient_across_the_snapshot_stops_it_and_loop_is_the_remedy(tmp_path):
    text = """
for epoch in range(4):
    total = 0
    for i, (x, y) in enumerate(loader):
        total = total + (model(x) - y).pow(2).mean(); tick()
        if i % 4 == 3:
            optimizer.zero_grad(); total.backward(); optimizer.step(); total = 0
show(model)
"""
    assert "the gradient flows through `total`" in killed(tmp_path, text, at=18, every=5).err
    assert "the gradient flows through `total`" in record(tmp_path).err
    whole, _ = expect_exact(tmp_path, SETUP + text, (42,), loop="train.py:18", every=1)
    assert "train.py:18" in whole.err
    assert len(list(trainback.open(tmp_path / "whole" / "run").journal())) == 4


def test_an_unseeded_script_stays_unseeded_and_resumes(tmp_path):
    text = """
noise = np.random.default_rng().normal() + random.Random().random() + np.random.rand()
for epoch in range(3):
    for x, y in loader:
        step(x, y + noise + random.random() + np.random.default_rng().normal())
show(model)
"""
    killed(tmp_path, text, at=18, seeded=False)
    done = record(tmp_path)
    assert "verified" in done.err
    assert done.result == record(tmp_path).result != record(tmp_path, out="other").result


def test_logs_that_the_script_empties_at_its_start_keep_their_rows(tmp_path):
    text = """
import csv, logging
logging.basicConfig(filename="log", filemode="w", force=True)
with open("settings", "w") as file: file.write("the same each time")
with open("epochs", "w") as file: file.write("epoch\\n")
mapped = np.memmap("mapped", np.float32, "w+", shape=4)
steps = open("steps", "w"); rows = csv.writer(steps); rows.writerow(["loss"])
for epoch in range(4):
    for x, y in loader:
        rows.writerow([step(x, y)]); logging.error(x.sum())
    with open("epochs", "a") as file: file.write(f"{epoch}\\n")
    mapped[epoch] = epoch + 1; mapped.flush()
steps.close()
show(model)
"""
    expect_exact(tmp_path, SETUP + text, (21, 16), ["settings", "epochs", "steps", "log", "mapped"])


def test_a_log_that_is_opened_for_each_row_has_each_row_once(tmp_path):
    text = """
import pathlib
with open("emptied", "w") as file: file.write("loss\\n")
count = 0
for epoch in range(4):
    for x, y in loader:
        count += 1
        with open("before", "a") as file: file.write(f"{count}\\n")
        with open("before", "a") as file: file.write(f"{count} again\\n")
        time.sleep(0.03 * ("KILL_AT" in os.environ))  # File times tell the starts apart.
        loss = step(x, y)
        print(count, loss, file=open("emptied", "a"))
        with pathlib.Path("alike").open("ab") as file: file.write(b".")
        if count % 3 == 1: open("recent", "w").close()
        with open("recent", "a") as file: file.write(f"{count}\\n")
show(model)
"""
    expect_exact(tmp_path, SETUP + text, (11, 9), ["before", "emptied", "alike", "recent"])


def test_a_script_that_loads_its_own_checkpoint_resumes_from_the_snapshot(tmp_path):
    text = """
start, patience = 0, 0
if os.path.exists("own.pt"):
    saved = torch.load("own.pt")
    model.load_state_dict(saved["model"]); optimizer.load_state_dict(saved["optimizer"])
    start, patience = saved["epoch"] + 1, 7
for epoch in range(start, 4):
    for x, y in loader:
        step(x, y + patience)
    patience = (patience + 1) % 2
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    torch.save(saved, "own.pt")
show(model)
"""
    expect_exact(tmp_path, SETUP + text, (21, 14))


@pytest.mark.parametrize(
    "made",
    [
        'folder = f"out/{time.time_ns()}"; os.makedirs(folder)',
        'os.makedirs("out", exist_ok=True); os.mkdir(folder := f"out/{len(os.listdir(\'out\'))}")',
        'import tempfile; folder = tempfile.mkdtemp(dir=".")',
        'import shutil; shutil.rmtree(folder := "out", ignore_errors=True); os.mkdir(folder)',
        'os.makedirs(folder := "out", exist_ok=True)',
    ],
    ids=["dated", "numbered", "temporary", "wiped", "the same"],
)
def test_the_code_before_the_loop_does_not_lose_the_best_checkpoint(tmp_path, made):
    text = f"""
{made}
settings = dict(best=os.path.join(folder, "best"))
torch.save(model.state_dict(), settings["best"])
for epoch in range(4):
    for x, y in loader:
        step(x, y)
    open(os.path.join(folder, str(epoch)), "w").write("done")
    if epoch == 0:
        torch.save(model.state_dict(), settings["best"])
show(torch.load(settings["best"]), sorted(os.listdir(folder)))
"""
    expect_exact(tmp_path, SETUP + text, (21, 14))
    assert not list(tmp_path.glob("killed/run/kept*"))


@pytest.mark.parametrize(
    "before, save",
    [
        ("save(0)", 'safetensors.numpy.save_file({"w": np.full(2, it)}, filename="out/best")'),
        ("save(0)", 'torch.save(it, f="out/best")'),
        ("import h5py; save(0)", 'with h5py.File("out/best", "w") as file: file["w"] = [it]'),
        (
            "save(0)",
            'open(os.open("out/best", os.O_RDWR | os.O_CREAT | os.O_TRUNC), "w").write(str(it))',
        ),
        ("os.system(\"true && rm -rf 'out'/*\")", 'open(file="out/best", mode="w").write(str(it))'),
        ('subprocess.check_call(["rm", "-f", "best"], cwd="out")', 'torch.save(it, "out/best")'),
    ],
    ids=["safetensors", "by keyword", "h5py", "os.open", "a shell", "a child"],
)
def test_native_code_and_children_do_not_lose_the_best_checkpoint(tmp_path, before, save):
    text = f"""
import subprocess, safetensors.numpy
def save(it):
    {save}
os.makedirs("out", exist_ok=True)
{before}
for epoch in range(3):
    for x, y in loader:
        step(x, y)
    if epoch == 0:
        time.sleep(0.05)  # File times tell the training from the code before it.
        save(1)
show(model)
"""
    expect_exact(tmp_path, SETUP + text, (21,), files=["out/best"])
    assert not list(tmp_path.glob("killed/run/kept*"))


def test_a_restart_that_dies_before_its_loop_loses_no_file(tmp_path):
    text = """
open("log", "w").close()
if "EARLY" in os.environ: os.kill(os.getpid(), 9)
for epoch in range(3):
    for x, y in loader:
        step(x, y)
    open("log", "a").write(str(epoch))
"""
    killed(tmp_path, text, at=21)
    assert record(tmp_path, EARLY=1).code == -signal.SIGKILL
    (tmp_path / "run" / "kept-0" / "planted").write_text("by a stranger")
    (tmp_path / "run" / "kept-0" / "planted.path").write_text(str(tmp_path / "elsewhere"))
    assert (record(tmp_path).code, (tmp_path / "log").read_text()) == (0, "012")
    assert not (tmp_path / "elsewhere").exists()


def test_repeated_steps_find_the_files_as_they_left_them(tmp_path):
    text = """
count = 0
for epoch in range(3):
    for x, y in loader:
        step(x, y); count += 1
        if count % 4 == 0:
            os.makedirs(f"saved/{count}"); open(f"saved/{count}/model", "w").close()
            if count > 4:
                os.remove(f"saved/{count - 4}/model")
show(model, sorted(map(str, __import__("pathlib").Path("saved").rglob("*"))))
"""
    expect_exact(tmp_path, SETUP + text, (20, 19), every=10)


def test_a_file_that_the_script_lets_go_of_has_been_written(tmp_path):
    text = """
def train():
    log = open("log", "w")
    for x, y in itertools.chain(loader, loader):
        print(step(x, y), file=log)
    print("end", file=log)
train()
show(open("log").read())
"""
    expect_exact(tmp_path, SETUP + text, (17,))


def test_large_arrays_are_stored_only_once_they_change(tmp_path):
    text = """
dataset, table = np.random.rand(1 << 19), torch.zeros(1 << 20)
for epoch in range(4):
    if epoch == 1:
        table[5] = 3
        features = np.random.rand(1 << 19)
    for x, y in loader:
        step(x, y + dataset[7] + table[5] + (features[9] if epoch else 0))
show(model)
"""
    expect_exact(tmp_path, SETUP + text, (30, 12))
    run = trainback.open(tmp_path / "whole" / "run")
    large = [{name for name, it in run.tensors(at).items() if it.size >= 1 << 19} for at in (9, 45)]
    assert large == [set(), {"table", "features"}]
    assert sum(map(len, files_in(tmp_path / "whole" / "run").values())) < 6 << 20


def test_a_lightning_script_keeps_its_own_attributes_and_its_best_checkpoint(tmp_path):
    text = """
import lightning as L
epochs = []
class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.losses, self.count = model, [], 0
    def training_step(self, batch):
        loss = (self.net(batch[0]) - batch[1]).pow(2).mean()
        self.losses.append(loss.detach()); self.count += 1; tick()
        return loss
    def on_train_epoch_end(self):
        epochs.append(torch.stack(self.losses).mean().item()); self.losses.clear()
        self.log("worse", float(self.count))
    def configure_optimizers(self):
        return optimizer
best = L.pytorch.callbacks.ModelCheckpoint(monitor="worse")
logger = L.pytorch.loggers.CSVLogger("logs")
module = Module()
trainer = L.Trainer(max_epochs=3, callbacks=[best], logger=logger, enable_progress_bar=False)
trainer.fit(module, loader)
show(model, epochs, module.count, os.path.relpath(best.best_model_path))
"""
    for name in ("plain", "killed"):
        write(tmp_path / name, SETUP + text)
    assert record(tmp_path / "killed", KILL_AT=21).code == -signal.SIGKILL
    done = record(tmp_path / "killed")
    assert done.result == plain(tmp_path / "plain").result and done.ticks < 24
