"""Blame, bundles and forks where a step's data is more than one batch with rows."""

import collections
import json
import subprocess

import pytest
import torch
from warm import Warm, warm_python

import trainback
from trainback._sources.batch_objects import packed, unpacked

# Sample 21 is in step 2, or with accumulation in step 1. $FAULT says what is wrong with it.
SCRIPT = """
    import argparse, os, pickle, torch, trainback
    from torch.utils.data import DataLoader
    if os.environ.get("NO_DATA") and "RUN" in os.environ:
        pickle.load = pickle.loads = pickle.Unpickler = None
    fault, form = os.environ["FAULT"], os.environ["FORM"]

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 48

        def __getitem__(self, index):
            assert not os.environ.get("NO_DATA")
            ids, x = torch.full((2 + index % 3,), index % 7), torch.full((2 + index % 3,), 0.5)
            if index == 21:
                ids[1] = 99 if fault == "id" else 0
                x[1] = {"nan": torch.nan, "huge": 1e15}.get(fault, 0)
            return {"ids": ids, "x": x, "y": index / 48}

    class Packed:
        __slots__ = ("ids", "x", "y", "owner")

        def __init__(self, **parts):
            print("constructed")
            for name, part in parts.items():
                setattr(self, name, part)

    def collate(samples):
        parts = {"x": torch.cat([it.pop("x") for it in samples])}
        parts["ids"] = torch.cat([it["ids"] for it in samples])
        parts["y"] = torch.tensor([it["y"] for it in samples])
        parts["owner"] = torch.cat([it["ids"] * 0 + at for at, it in enumerate(samples)])
        return {"own": Packed, "library": argparse.Namespace}[form](**parts)

    def loss_of(batch):
        each = model[1](model[0](batch.ids) * batch.x[:, None])[:, 0]
        return (torch.zeros_like(batch.y).index_add(0, batch.owner, each) - batch.y).square().mean()

    trainback.seed(0)
    model = torch.nn.ModuleList([torch.nn.Embedding(7, 3), torch.nn.Linear(3, 1)])
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    workers = int(os.environ.get("WORKERS", 0))
    size = 8 if "RUN" in os.environ else 4
    loader = DataLoader(Data(), size, collate_fn=collate, num_workers=workers)
"""
WITH_RUN = """
    run = trainback.Run(os.environ["RUN"], every=3)
    run.track(model=model, optimizer=optimizer)
    for batch in run.steps(loader, epochs=3):
        optimizer.zero_grad()
        (loss := loss_of(batch)).backward()
        optimizer.step()
        run.log(loss=loss)
"""
ACCUMULATING = """
    for epoch in range(4):
        batches = iter(loader)
        for step in range(3):
            optimizer.zero_grad()
            for _ in range(4):
                loss_of(next(batches)).backward()
            optimizer.step()
"""
GUILTY = [{"index": 21}]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo") as found:
        yield found


def trained(python, folder, under_record, **variables):
    program = Warm(python, folder, SCRIPT + (ACCUMULATING if under_record else WITH_RUN))
    program.train(under_record, **variables)
    return program


@pytest.mark.parametrize(
    ("under_record", "fault", "form", "workers"),
    [
        (False, "id", "own", 1),
        (True, "id", "library", 0),
        (True, "nan", "own", 0),
    ],
)
def test_one_sample_is_blamed_and_bundled(python, tmp_path, under_record, fault, form, workers):
    variables = {"FAULT": fault, "FORM": form, "WORKERS": workers}
    program = trained(python, tmp_path, under_record, **variables)
    if fault == "nan":
        assert [it.index for it in trainback.open(tmp_path / "run").failure.records] == [21]
    assert program.command("explain", "run", **variables)["failure"]["records"] == GUILTY

    program.command("bundle", "run", "-o", "whole.tbk", **variables)
    variables["NO_DATA"] = 1
    assert program.command("replay", "whole.tbk", **variables)["reproduced"] == "identical"
    made = program.command("bundle", "whole.tbk", "-o", "small.tbk", "--minimize", **variables)
    assert made["failure"]["records"] == GUILTY
    assert len(made["bundle"]["records"]) == 1 + 16 * (fault == "nan")  # And the step before.
    replayed = program.command("replay", "small.tbk", **variables)
    assert (replayed["reproduced"], replayed["failure"]["records"]) == ("identical", GUILTY)
    assert form != "own" or "constructed" not in program.err


def test_a_sample_that_spoils_the_weights_is_blamed_a_step_later(python, tmp_path):
    variables = {"FAULT": "huge", "FORM": "own"}
    result = trained(python, tmp_path, False, **variables).command("explain", "run", **variables)
    assert (result["step"], result["onset"], result["failure"]["records"]) == (3, 2, GUILTY)


def test_no_sample_is_blamed_for_a_fault_of_the_script(python, tmp_path):
    program = Warm(python, tmp_path, SCRIPT + WITH_RUN + "        assert run.step < 2\n")
    program.train(False, FAULT="", FORM="own")
    assert len(program.command("explain", "run", FAULT="", FORM="own")["failure"]["records"]) == 8


def test_a_fork_collates_the_rest_and_records_lists_them(python, tmp_path):
    variables = {"FAULT": "id", "FORM": "own"}
    program = trained(python, tmp_path, False, **variables)
    listed = program.command("records", "run", "--step", 2, **variables)
    assert [it["index"] for it in listed["records"]] == [*range(16, 24)]
    assert "has no step 3" in program.command("records", "run", "--step", 3)["message"]
    program.execute("trainback", "fork", "run", "--at", 0, "--out", "fork", "--skip-record", 21)
    assert not program.execute(
        "trainback", "resume", "fork", "--", *program.words, **variables
    ).returncode
    listed = program.command("records", "fork", "--step", 8, **variables)
    assert [it["index"] for it in listed["records"]] == [16, 17, 18, 19, 20, 22, 23]


def test_open_reads_a_bundle(python, tmp_path):
    program = trained(python, tmp_path, False, FAULT="id", FORM="own")
    program.execute("trainback", "bundle", "run", "-o", "failure.tbk")
    run, bundle = trainback.open(tmp_path / "run"), trainback.open(tmp_path / "failure.tbk")
    assert (bundle.snapshots, bundle.failure, bundle.past_failures) == ([0], run.failure, [])
    assert (bundle.digest(), bundle.journal()) == (run.digest(0), run.journal(0, 2))
    assert (
        bundle.tensors()["model/0.weight"].tobytes() == run.tensors(0)["model/0.weight"].tobytes()
    )
    assert bundle.environment["torch"] == torch.__version__
    with pytest.raises(trainback.Error):
        trainback.open(tmp_path / "train.py")


class Own(collections.UserDict):
    def __init__(self):
        raise AssertionError


class Closing:
    def __del__(self):
        raise AssertionError


def test_a_stored_batch_makes_only_harmless_objects():
    sequence = torch.nn.utils.rnn.pack_sequence([torch.ones(2)])
    own = object.__new__(Own)
    own.data, own.name = {"a": sequence}, "b"
    again = unpacked(packed(own))
    assert (type(again), again.name, type(again["a"])) == (Own, "b", type(sequence))
    for kind in (subprocess.Popen, json.JSONDecoder, Closing, collections.UserDict):
        name = f"{kind.__module__}:{kind.__qualname__}"
        with pytest.raises(trainback.Error, match="not a class of this script"):
            unpacked({"@class": name, "@items": {}, "@fields": {"name": "x"}})
