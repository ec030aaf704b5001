"""The loaders of datasets, Accelerate and torchdata resume exactly, with a Run and under record."""

import pytest
import recorded
from data_options import LOADERS, facts, set_epoch
from support import IS_THOROUGH, expect_exact_resumes

import trainback

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def chosen(*names):
    return list(LOADERS) if IS_THOROUGH else names


def reading(name):
    def train(run):
        trainback.seed(1)
        loader, seen = LOADERS[name](), []
        if run:
            run.track(seen=seen)
            seen += (facts(loader, it) for it in run.steps(loader, epochs=3))
        for epoch in range(0 if run else 3):
            set_epoch(loader, epoch)
            seen += (facts(loader, it) for it in loader)
        return seen

    return train


@pytest.mark.parametrize("name", chosen("datasets: shuffled"))
def test_steps_resumes(tmp_path, name):
    plain = reading(name)(None)
    seen = expect_exact_resumes(tmp_path, reading(name), range(1, len(plain), 3))
    assert [it[1] for it in seen] == [it[1] for it in plain]
    if "datasets" in name:  # Each epoch has the order that set_epoch gives it.
        assert [[*map(int, it[0])] for it in seen] == [[*map(int, it[0])] for it in plain]


@pytest.mark.parametrize("name", chosen("accelerate: shuffled"))
def test_keep_streams_resumes_with_the_plain_draws(tmp_path, name):
    plain = reading(name)(None)
    steps = range(2, len(plain), 4)
    assert expect_exact_resumes(tmp_path, reading(name), steps, keep_streams=True) == plain


SCRIPT = """
    from data_options import LOADERS, facts, set_epoch
    loader, seen = LOADERS[{name!r}](), []
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    for epoch in range(4):
        set_epoch(loader, epoch)
        for batch in loader:
            tick()
            model(batch["x"].float()[:, None]).mean().backward()
            optimizer.step()
            seen.append(facts(loader, batch))
    show(model, seen)
"""


@pytest.mark.parametrize("name", chosen("accelerate: shuffled"))
def test_record_resumes(tmp_path, name):
    recorded.expect_exact(tmp_path, SCRIPT.format(name=name), kills=(5, 8), every=2)
