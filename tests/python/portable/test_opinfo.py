import json

import pytest
from ways import SLOW, WAYS, output_of

SAMPLES = 10 if SLOW else 2


@pytest.fixture(scope="module")
def report():
    return json.loads(output_of("opinfo_sweep.py", SAMPLES, "compare"))


def test_operators_and_their_gradients_agree_with_float64(report):
    assert report["faults"] == {}
    assert sum(it != "raises" for it in report["hashes"].values()) > 5000


def test_what_people_train_with_is_not_refused(report):
    rare = ("fractional", "grid_sample", "multilabel_margin", "pdist", "rrelu")
    refused = [it for it in report["refused"] if it.startswith("nn.") and "float32" in it]
    assert [it for it in refused if not any(name in it for name in rare)] == []


@pytest.mark.parametrize("way", WAYS[1:] if SLOW else WAYS[1:2])
def test_operators_give_the_same_bits_another_way(report, way):
    other = json.loads(output_of("opinfo_sweep.py", SAMPLES, "hash", way=way))["hashes"]
    assert [it for it, bits in report["hashes"].items() if other.get(it) != bits] == []


def test_the_kernels_that_stay_give_the_same_bits_on_large_inputs():
    first, *others = (set(output_of("stock_kernels.py", way=it).splitlines()) for it in WAYS)
    assert len(first) > 300
    assert [sorted(it - first) for it in others] == [[]] * len(others)
