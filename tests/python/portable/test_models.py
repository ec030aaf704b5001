import functools

import pytest
from ways import SLOW, WAYS, output_of

NAMES = ["llama", "gpt2", "vit", "resnet18", "lstm", "bert+fused", "llama+autocast", "gru+foreach"]
if SLOW:
    NAMES += ["t5", "mixtral", "gemma2", "mamba", "convnext", "swin", "mobilenet", "vit+autocast"]


def lines_of(mode, names, way):
    return dict(it.split() for it in output_of("models.py", mode, *names, way=way).splitlines())


@functools.cache
def hashes(way):
    return lines_of("portable", NAMES, WAYS[way])


@pytest.mark.parametrize("way", range(1, len(WAYS)))
def test_training_gives_one_hash_every_way(way):
    assert list(hashes(0)) == NAMES
    assert hashes(way) == hashes(0)


@pytest.mark.skipif(not SLOW, reason="it tests PyTorch, as the control")
def test_stock_pytorch_gives_several():
    one, other = (lines_of("stock", NAMES, it) for it in WAYS[:2])
    assert all(one[it] != other[it] for it in NAMES)


def test_losses_and_gradients_are_close_to_stock():
    """With other seeds, a ReLU at its kink can put stock PyTorch itself 1e-2 from float64."""
    names = [it.partition("+")[0] for it in NAMES]
    errors = lines_of("compare", dict.fromkeys(names), WAYS[0])
    assert set(errors) == set(names)
    assert {name: it for name, it in errors.items() if not float(it) < 1e-4} == {}
