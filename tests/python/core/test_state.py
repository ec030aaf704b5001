import collections
import dataclasses
import json
import pickle
import random
import sys

import numpy as np
import pytest
from support import bits, execute

import trainback
from trainback import _core
from trainback._state import tree


def save(folder, **objects):
    with trainback.Run(folder) as run:
        run.track(**objects)
        for _ in run.steps(range(1)):
            pass


def load(folder, **objects):
    trainback.Run(folder).track(**objects)


def test_importing_imports_no_framework():
    code = "import sys, trainback; print(*sys.modules)"
    loaded = set(execute([sys.executable, "-c", code]).stdout.split())
    assert "trainback" in loaded
    assert not loaded & {"torch", "tensorflow", "keras", "lightning", "transformers", "jax"}


PLAIN = {
    "none": None,
    "flags": [True, False, 1, 0.0],
    "big": [2**200, -(2**200), 2**63, -(2**63), 2**63 - 1],
    "floats": (-0.0, float("inf"), 5e-324),
    "complex": 1 - 2j,
    "text": ["", "naïve", "\ud800", "a\0b"],
    "bytes": [b"", b"\0\xff", bytearray(b"ab")],
    "keys": {1: "int", "1": "str", (1, "a"): "tuple", None: 0, 2**70: 1, "a/b": 2, "a": {"b": 3}},
    "empty": [[], (), {}, set()],
    "ordered": collections.OrderedDict(b=1, a=2),
    "counter": collections.Counter({30: 2}),
    "recent": collections.deque([1.5, 2.5], maxlen=3),
    "seen": {3},
    "scalars": [np.float32(1.5), np.int8(-3), np.bool_(True), np.float64(2)],
}


def test_plain_values_come_back_with_their_types(tmp_path):
    save(tmp_path, values=dict(PLAIN))
    load(tmp_path, values=(values := {"stale": 1}))
    assert repr(values) == repr(PLAIN)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdFDg", ">f4", "U3", "S2", "datetime64[s]"])
def test_arrays_of_every_type_and_layout_come_back(tmp_path, dtype):
    whole = np.arange(24).astype(dtype).reshape(4, 6)
    arrays = [
        whole,
        whole.T,
        whole[::2, ::-3],
        whole[:0],
        whole[1, 1, ...],
        np.broadcast_to(whole, (2, 4, 6)),
    ]
    save(tmp_path, arrays=arrays)
    load(tmp_path, arrays=(loaded := []))
    if dtype == "g":  # Its padding bytes mean nothing.
        assert all(map(np.array_equal, loaded, arrays))
    else:
        assert bits(loaded) == bits(arrays)
    assert np.isfortran(loaded[1])


def test_a_nan_keeps_its_bits(tmp_path):
    odd = np.array([0x7FC12345, 0xFF800001], np.uint32).view(np.float32)
    save(tmp_path, array=odd)
    load(tmp_path, array=(loaded := np.zeros(2, np.float32)))
    assert loaded.tobytes() == odd.tobytes()


def test_restoring_is_in_place_and_keeps_what_is_shared(tmp_path):
    @dataclasses.dataclass
    class Stats:
        best: float
        history: list

    tied = np.arange(5.0)
    save(tmp_path, state={"a": tied, "b": tied, "c": tied + 1}, stats=Stats(0.5, [1, 2]))
    assert {"state/a", "state/b"} & trainback.open(tmp_path).tensors().keys() == {"state/a"}

    zeros, history = np.zeros(5), []
    state, stats = {"a": zeros, "c": zeros}, Stats(9.0, history)
    load(tmp_path, state=state, stats=stats)
    assert state["a"] is state["b"] is zeros
    assert bits(state.values()) == bits([tied, tied, tied + 1])
    assert stats == Stats(0.5, [1, 2])
    assert stats.history is history


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"hooks": [1, print]}, "thing/hooks/1"),
        ({"a": np.array([None])}, "thing/a"),
        ({"a": {print: 1}}, "thing/a"),
        ({"masked": np.ma.array([1])}, "thing/masked"),
        (object(), "thing"),
        (3, "Keep it in a dict"),
    ],
)
def test_what_cannot_be_stored_is_refused_when_it_is_tracked(tmp_path, value, words):
    with pytest.raises(trainback.Error, match=words):
        trainback.Run(tmp_path / "run").track(thing=value)
    assert not (tmp_path / "run").exists()


def test_a_value_that_contains_itself_is_refused(tmp_path):
    loop = {"inner": []}
    loop["inner"].append(loop)
    with pytest.raises(trainback.Error, match="thing/inner/0: it contains itself"):
        trainback.Run(tmp_path).track(thing=loop)


def test_another_shape_or_other_names_are_refused_and_nothing_is_lost(tmp_path):
    save(tmp_path, weights=np.ones(3), stats={})
    digest = trainback.open(tmp_path).digest()
    with pytest.raises(trainback.Error, match=r"weights: it is float64\[3\].*float64\[4\] here"):
        load(tmp_path, weights=np.ones(4))
    with pytest.raises(
        trainback.Error, match="tracks stats, weights, and this script tracks weights"
    ):
        save(tmp_path, weights=np.ones(3))
    assert trainback.open(tmp_path).digest() == digest
    assert trainback.open(tmp_path).failure is None


def test_generators_wait_for_the_loop_so_that_data_made_from_them_is_the_same(tmp_path):
    def train():
        own = {"python": random.Random(1), "old": np.random.RandomState(2)}
        rng, stream = np.random.default_rng(3), trainback.random.Stream(4, "noise")
        with trainback.Run(tmp_path) as run:
            run.track(rng=rng, stream=stream, own=own)
            data = rng.normal(size=3).tolist()
            for _ in run.steps(range(3)):
                rng.random(), stream.normal(1), own["python"].gauss(0, 1), own["old"].normal()
        return data, rng.random(), stream.counter, own["python"].gauss(0, 1), own["old"].normal()

    assert train() == train()


def test_a_framework_that_is_imported_late_is_seeded_and_moves_no_other_stream(tmp_path):
    (tmp_path / "keras.py").write_text(
        "import random, sys\n"
        "utils = sys.modules[__name__]\n"
        "def set_random_seed(seed): print(seed); random.seed(seed)\n"
    )
    code = "import random, trainback; trainback.seed(3); random.random(); import keras"
    done = execute([sys.executable, "-c", f"{code}; print(random.random())"], cwd=tmp_path)
    expected = random.Random(3)
    expected.random()
    assert done.stdout.split() == ["3", str(expected.random())]


def test_a_pickle_is_refused_unread(tmp_path):
    class Loud:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    save(tmp_path / "run", stats={})
    for snapshot in (tmp_path / "run" / "snapshots").iterdir():
        snapshot.write_bytes(pickle.dumps(Loud()))
    with pytest.raises(trainback.Error, match="no whole snapshot"):
        save(tmp_path / "run", stats={})
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "node",
    [
        ["os.system", "true"],
        ["array", "x", "numpy", {"dtype": "O"}],
        ["array", "x", "numpy", {"dtype": "V1000000000"}],
        ["array", "missing", "numpy", {}],
        ["number", "x"],
        ["dict", [[{}, None]]],
        7,
    ],
)
def test_a_structure_that_is_not_well_formed_is_an_error(node):
    state = _core.State()
    structure = json.dumps({"thing": node}).encode()
    state.lend(tree.STRUCTURE, "uint8", [len(structure)], structure, True)
    state.lend("x", "uint8", [2, 8], bytes(16), False)
    with pytest.raises(trainback.Error, match=r"thing is not well formed|has no missing"):
        tree.SavedState(state).read("thing")
