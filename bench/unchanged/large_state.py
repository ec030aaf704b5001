"""Fails in step 63 with a state of 300 MB, for bench/way_back.py.

python large_state.py run|plain label|nan|accumulation|optimizer
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FAILING_STEP, BATCH, WIDTH = 63, 16, 3520


class FragileAdam(torch.optim.Adam):
    """Gives up after it has begun on the slots."""

    def step(self) -> None:
        slots = next(iter(self.state.values()), None)
        if slots and slots["step"] == FAILING_STEP:
            slots["exp_avg"].mul_(0.9)
            raise RuntimeError("the optimizer broke")
        super().step()


def main(way: str, fault: str) -> None:
    torch.manual_seed(0)
    x, y = torch.randn(100 * BATCH, 64), torch.arange(100 * BATCH) % 10
    order = torch.randperm(len(x)).tolist()
    if fault == "nan":
        x[order[FAILING_STEP * BATCH]] = torch.nan
    elif fault != "optimizer":
        y[order[FAILING_STEP * BATCH]] = 10
    loader = DataLoader(TensorDataset(x, y), BATCH, sampler=order)

    model = nn.Sequential()
    for inputs in 64, WIDTH, WIDTH:
        model.extend([nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout()])
    model.append(nn.Linear(WIDTH, 10))
    adam = FragileAdam if fault == "optimizer" else torch.optim.Adam
    optimizer = adam(model.parameters(), lr=1e-4, fused=True)
    batches_per_update = 5 if fault == "accumulation" else 1

    run = None
    if way == "run":
        import trainback

        run = trainback.Run("run", every=1000)
        run.track(model=model, optimizer=optimizer)
    for at, (x, y) in enumerate(run.steps(loader) if run else loader):
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        if (at + 1) % batches_per_update == 0:
            optimizer.step()
            optimizer.zero_grad()
        if run:
            run.log(loss=loss)


if __name__ == "__main__":
    main(*sys.argv[1:])
