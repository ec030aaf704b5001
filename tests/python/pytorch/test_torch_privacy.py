"""A bundle without data holds nothing of a dataset's or a sampler's buffers, on any rank."""

import pytest
from privacy import expect_private_and_exact
from support import SLOW, execute, script
from torch_support import torchrun

SCRIPT = """
    import os, sys
    import torch, trainback
    from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
    trainback.seed(1)
    documents = [f"patient {i}" for i in range(16)]

    class Saving:
        def state_dict(self):
            return dict(vars(self))
        def load_state_dict(self, saved):
            vars(self).update(saved)

    class Stream(Saving, IterableDataset):
        def __init__(self):
            self.at, self.ahead = 0, documents[0] if is_last else None
        def __iter__(self):
            while self.at < 16:
                self.at += 1
                self.ahead = self.ahead and documents[self.at % 16]
                yield documents[self.at - 1]
            self.at = 0

    class Sampler(Saving):
        def __init__(self):
            self.order = list(documents)
        def __iter__(self):
            self.order = self.order[3:] + self.order[:3]
            return map(documents.index, self.order)

    loader = eval(sys.argv[2])
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.AdamW(model.named_parameters())
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    run = trainback.Run(sys.argv[1], every=5)
    run.track(model=model, optimizer=optimizer, scheduler=scheduler)
    for batch in run.steps(loader, epochs=3):
        if run.step == 10 and is_last:
            raise KeyError(batch[0])
        loss = model(torch.tensor([float(sum("".join(batch).encode()))])).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(loss=loss)
"""


@pytest.mark.parametrize(
    ("loader", "start"),
    [
        pytest.param("DataLoader(Stream(), 2)", 0, marks=SLOW),
        ("DataLoader(Stream(), 2, num_workers=1)", 0),
        ("DataLoader(documents, 2, sampler=Sampler())", 0),
        pytest.param(
            "DataLoader(documents, 2, sampler=DistributedSampler(documents, 1, 0))", 10, marks=SLOW
        ),
    ],
)
def test_one_process(tmp_path, loader, start):
    train = [*script(tmp_path, SCRIPT), tmp_path / "run", loader]
    assert "step 10 failed" in execute(train).stderr
    expect_private_and_exact(tmp_path / "run", train, start, b"patient")


def test_a_buffer_on_the_second_rank_alone(tmp_path):
    train = [*torchrun(2), script(tmp_path, SCRIPT)[1], tmp_path / "run", "DataLoader(Stream(), 2)"]
    assert "step 10 failed" in execute(train).stderr
    expect_private_and_exact(tmp_path / "run", train, 0, b"patient")
