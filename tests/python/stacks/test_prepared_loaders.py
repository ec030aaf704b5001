"""A script that trains with Accelerate's loader, which reads a batch ahead."""

import pytest
import recorded

import trainback

SCRIPT = """
    import accelerate, trainback
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    points = torch.randn(28, 3)
    points[{poisoned}] = torch.nan
    loader = DataLoader(TensorDataset(points), 4, shuffle=True)
    model = nn.Sequential(nn.Dropout(0.2), nn.Linear(3, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    run = trainback.Run(sys.argv[1], every=2) if sys.argv[1:] else None
    if run:
        run.track(model=model, optimizer=optimizer)
    for epoch in {epochs}:
        for (x,) in {batches}:
            tick()
            with accelerator.accumulate(model):
                loss = model(x).square().mean()
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if run:
                run.log(loss=loss)
    show(model)
"""


def script(is_asked, poisoned="[]"):
    loops = ("run.epochs(4)", "run.steps(loader)") if is_asked else ("range(4)", "loader")
    return SCRIPT.format(poisoned=poisoned, epochs=loops[0], batches=loops[1])


def test_accumulation_ends_with_each_epoch_under_record(tmp_path):
    recorded.expect_exact(tmp_path, script(False), kills=(8, 10), every=1)


def test_accumulation_ends_with_each_epoch_given_a_run(tmp_path):
    recorded.write(tmp_path, script(True))
    expected = recorded.plain(tmp_path, "whole").result
    for kill in (8, 10):
        assert recorded.plain(tmp_path, "parts", KILL_AT=kill).code == -9
    last = recorded.plain(tmp_path, "parts")
    assert last.result == expected and last.ticks < 28


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_failure_names_a_sample_of_the_steps_own_batch(tmp_path, is_asked):
    recorded.write(tmp_path, script(is_asked, poisoned=17))
    recorded.plain(tmp_path, "run") if is_asked else recorded.record(tmp_path)
    assert [it.index for it in trainback.open(tmp_path / "run").failure.records] == [17]
