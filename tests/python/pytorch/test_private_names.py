"""Where PyTorch's private names have changed, the bits stay the same or the error is clear."""

import pytest
import torch
from support import expect_exact_resumes
from torch.utils.data import DataLoader

import trainback
from trainback._adapters.torch import generators, private_api


class Noisy:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index + torch.randn(1, dtype=torch.float64) + torch.randn(1) + torch.rand(700).sum()


def test_the_generator_gives_the_same_bits_where_its_memory_cannot_be_used(tmp_path, monkeypatch):
    def train(run):
        trainback.seed(3)
        run.track(seen=(seen := []))
        for x in run.steps(DataLoader(Noisy(), 2, shuffle=True), epochs=2):
            seen.append((x.sum() + torch.randn(1, dtype=torch.float64) + torch.randn(1)).item())
        return seen

    def record(folder):
        generators.cpu_generator.cache_clear()
        (tmp_path / folder).mkdir()
        seen = expect_exact_resumes(tmp_path / folder, train)
        recorded = trainback.open(tmp_path / folder / "unbroken")
        return seen, recorded.journal(), recorded.digest()

    in_place = record("in place")
    assert not generators.cpu_generator().memory.store
    monkeypatch.setattr(private_api, "generator_address", lambda _: None)
    try:
        assert record("through a copy") == in_place
        assert generators.cpu_generator().memory.store
    finally:
        generators.cpu_generator.cache_clear()


def test_a_module_without_a_private_attribute_is_refused(tmp_path):
    model = torch.nn.Identity()
    vars(model)["_non_persistent_buffers_set"] = []
    words = f"`_non_persistent_buffers_set`, and torch {torch.__version__} lacks it"
    with pytest.raises(trainback.Error) as raised:
        trainback.Run(tmp_path).track(model=model)
    assert words in str(raised.value)


def test_a_loader_without_a_private_method_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(DataLoader, "_get_iterator")
    with pytest.raises(trainback.Error, match="`_get_iterator`"), trainback.Run(tmp_path) as run:
        list(run.steps(range(3)))
