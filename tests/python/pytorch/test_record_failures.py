"""An unchanged script's failure, through the real command: in one process and in two."""

import pytest
from support import SLOW, command, execute, script, succeed
from torch_support import torchrun

import trainback

SCRIPT = """
    import os, sys, torch
    from torch import nn
    from torch.utils.data import DataLoader, Dataset
    torch.manual_seed(0)

    class Points(Dataset):
        is_spoiled = False
        def __len__(self):
            return 160
        def __getitem__(self, index):
            x = torch.randn(4) + index / 160
            if self.is_spoiled and index == 77:
                x = x[:3] if sys.argv[1] == "shape" else x * torch.nan
            return x, torch.ones(1)

    def train(model, loader, optimizer):
        total = 0.0
        for i, (x, y) in enumerate(loader):
            loss = (model(x) - y).pow(2).mean()
            loss.backward()
            total += loss.item()
            if (i + 1) % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()

    points, model = Points(), nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    loader = DataLoader(points, 8, shuffle=True, num_workers=int(sys.argv[2]))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for epoch in range(4):
        points.is_spoiled = epoch == 2
        train(model, loader, optimizer)
    print("finished")
"""


def recorded(folder, *arguments):
    words, run = [*script(folder, SCRIPT), *arguments], folder / "run"
    done = execute(["trainback", "record", "--out", run, "--every", 7, "--", *words])
    failure = trainback.open(run).failure
    assert 40 <= failure.step < 60 and [it.index for it in failure.records] == [77]
    return done, run, ["--", *words], failure


def test_a_misshapen_sample_comes_back_and_can_be_passed(tmp_path):
    done, run, words, failure = recorded(tmp_path, "shape", 2)
    plain = execute(words[1:])
    assert (done.returncode, done.stderr.split("\n")[-3:]) == (1, plain.stderr.split("\n")[-3:])
    _, result = command("replay", run, *words)
    assert (result["reproduced"], result["failure"]["message"]) == ("identical", failure.message)
    assert result["verified_steps"] < 7

    succeed(["trainback", "fork", run, "--at", 35, "--out", tmp_path / "fork", "--skip-record", 77])
    assert "finished" in succeed(["trainback", "resume", tmp_path / "fork", *words])
    assert len(trainback.open(tmp_path / "fork").journal()) >= 80 - 35 - 2


def test_a_nan_is_recorded_while_the_script_goes_on(tmp_path):
    done, run, words, failure = recorded(tmp_path, "nan", 0)
    assert (done.returncode, done.stdout, failure.kind) == (0, "finished\n", "nonfinite")
    assert failure.where == "the data"
    bundle = tmp_path / "failure.tbk"
    succeed(["trainback", "bundle", run, "-o", bundle, *words])
    debugged = execute(["trainback", "replay", bundle, "--pdb", *words], input="p i + 40\nq\n")
    assert f"(Pdb) {failure.step}\n" in debugged.stdout and "identical" in debugged.stdout


WRONG_LABEL = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset
    torch.manual_seed(0)
    labels = torch.arange(32) % 2
    labels[21] = 7
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x, y in DataLoader(TensorDataset(torch.randn(32, 4), labels), 8):
        nn.functional.cross_entropy(scores := model(x), y).backward()
        optimizer.step()
"""


@SLOW
def test_minimizing_keeps_the_exception_and_watch_sees_a_passing_variable(tmp_path):
    words, run = ["--", *script(tmp_path, WRONG_LABEL)], tmp_path / "run"
    execute(["trainback", "record", "--out", run, *words])
    succeed(["trainback", "bundle", run, "--minimize", "-o", tmp_path / "small.tbk", *words])
    _, result = command("replay", tmp_path / "small.tbk", *words)
    assert result["failure"]["message"].startswith("IndexError")
    assert 21 in [it["index"] for it in result["failure"]["records"]]
    shown = succeed(["trainback", "replay", run, "--to", 1, "--watch", "scores", *words])
    assert "float32[8, 2]" in shown


COUNTER = """
    import torch
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(12):
        model(torch.randn(2)).sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("skip", "cause"),
    [(["--skip-steps", "6"], "counts its steps"), (["--skip-record", "3"], "which records")],
)
def test_a_skip_that_cannot_take_effect_is_refused(tmp_path, skip, cause):
    words, run = ["--", *script(tmp_path, COUNTER)], tmp_path / "run"
    succeed(["trainback", "record", "--out", run, "--every", 4, *words])
    succeed(["trainback", "fork", run, "--at", 4, "--out", tmp_path / "fork", *skip])
    done = execute(["trainback", "resume", tmp_path / "fork", *words])
    assert done.returncode == 2 and cause in done.stderr


RANKS = """
    import hashlib, os, torch, torch.distributed as dist
    from torch import nn
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    def main():
        dist.init_process_group("gloo")
        torch.manual_seed(0)
        points = TensorDataset(torch.randn(96, 4), torch.randn(96, 1))
        layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1)
        model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
        optimizer, sampler = torch.optim.Adam(model.parameters()), DistributedSampler(points)
        loader, total = DataLoader(points, 4, sampler=sampler), 0.0
        torch.manual_seed(dist.get_rank())
        for epoch in range(4):
            sampler.set_epoch(epoch)
            for i, (x, y) in enumerate(loader):
                loss = (model(x) - y).pow(2).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
                if f"{dist.get_rank()} {epoch} {i}" == os.environ.get("KILL_AT"):
                    os.kill(os.getpid(), 9)
        weights = b"".join(it.numpy().tobytes() for it in model.state_dict().values())
        with open(f"result{dist.get_rank()}", "w") as file:
            print(hashlib.md5(weights).hexdigest(), total, file=file)
        dist.barrier()
        return model  # Freeing it while gloo's threads finish can abort the process.

    model = main()
    dist.destroy_process_group()
"""


@SLOW
def test_two_ranks_resume_exactly(tmp_path):
    words = torchrun(2, script(tmp_path, RANKS)[1])

    def results_of(words):
        done = execute(words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return [(tmp_path / f"result{rank}").read_text() for rank in range(2)], done.stderr

    expected, _ = results_of(words)
    record = ["trainback", "record", "--out", "run", "--every", 5, "--", *words]
    killed = execute(record, {"KILL_AT": "0 2 4"}, cwd=tmp_path)
    assert killed.returncode == 1
    results, said = results_of(record)
    assert results == expected and "goes on from step 25" in said and "verified" in said
    _, result = command("replay", tmp_path / "run", "--from", 20, "--to", 40, "--", *words)
    assert result["reproduced"] == "identical"
