"""What scripts and stored runs may rely on. None of it changes once released."""

import pkgutil

import numpy as np
from surface import expect_surface

import trainback


def test_the_modules():
    found = {it.name for it in pkgutil.iter_modules(trainback.__path__) if it.name[0] != "_"}
    assert found == {"data", "huggingface", "lightning", "random", "tensorflow"}
    assert {it for it in vars(trainback) if it[0] != "_"} - found <= set(trainback.__all__)


def test_trainback():
    expect_surface(
        trainback,
        [
            "Error",
            "Failure: kind message records step where",
            "Journal: losses metric(name) names steps",
            "JournalEntry: data loss metrics rng step update",
            "NonFiniteError",
            "RankEnded",
            "Record: file index offset",
            "Run(folder, every=None, *, seconds=None, keep=None, budget=None, keep_streams=False, "
            "on_change='stop'): "
            "batch(step, data=None) close() epoch epochs(n) fit(model, *args, **kwargs) "
            "log(**values) restore(step) step "
            "steps(data, epochs=1, *, until=None) track(**objects)",
            "RunReader: digest(step=None) environment failure journal(start=0, stop=None) "
            "past_failures "
            "snapshots tensors(step=None)",
            "data",
            "open(folder)",
            "portable()",
            "random",
            "seed(value)",
        ],
    )


def test_data():
    expect_surface(
        trainback.data,
        [
            "Pipeline: load_state_dict(saved, /) records state_dict()",
            "RecordError: records",
            "from_run_file(path, *, validation=False)",
        ],
    )


def test_random():
    expect_surface(
        trainback.random,
        [
            "Stream(seed, name): counter normal(shape) permutation(count) skip(count) "
            "uniform(shape)",
            "stateless_uniform(shape, seed)",
        ],
    )


def test_the_entries_and_the_digest_of_a_snapshot(tmp_path):
    with trainback.Run(tmp_path) as run:
        stream, state = trainback.random.Stream(1, "noise"), {"w": np.zeros(2), "name": "a"}
        run.track(state=state, stream=stream)
        for _ in run.steps(range(2)):
            state["w"] += stream.uniform(2)
    recorded = trainback.open(tmp_path)
    tensors = recorded.tensors()
    assert tensors["@data/kind"].tobytes() == b"a list of batches"
    assert {it.removeprefix("@loop/") for it in tensors if it.startswith("@loop/")} == {
        *("step", "epoch", "batch", "call", "first_epoch", "broke", "notes")
    }
    assert [it for it in tensors if it[0] != "@"] == ["state/name", "state/w", "stream"]
    assert recorded.digest() == "56321680e5666ca533ffcbb1983d55e5"
