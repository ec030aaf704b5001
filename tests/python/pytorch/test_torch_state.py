import pytest
import torch
from support import command, cut_back, expect_exact_resumes
from torch import nn
from torch.optim import lr_scheduler
from torch_support import tensor_bits, weights_of

import trainback

DTYPES = "bool uint8 int8 int16 int32 int64 uint32 float16 bfloat16 float32 float64 complex64"


def round_trip(folder, saved, live):
    with trainback.Run(folder) as run:
        run.track(thing=saved)
        list(run.steps([0]))
    trainback.Run(folder).track(thing=live)
    return live


@pytest.mark.parametrize("name", [*DTYPES.split(), "complex128", "float8_e4m3fn"])
def test_tensors_of_every_type_and_layout_come_back(tmp_path, name):
    whole = torch.arange(24.0).to(getattr(torch, name)).reshape(4, 6)
    tensors = [
        whole,
        whole.T,
        whole[::2, 1::3],
        whole[:0],
        whole[1, 1],
        whole.expand(2, 4, 6),
        whole[:1, 2],
    ]
    loaded = round_trip(tmp_path, tensors, [])
    assert tensor_bits(loaded) == tensor_bits(tensors)
    assert loaded[1].stride() == (1, 6)


def test_lazy_conjugates_negations_and_sparse_tensors_come_back(tmp_path):
    value = torch.tensor([1 + 2j, 3 - 4j])
    tensors = [value, value.conj(), value.conj().imag, torch.eye(2).to_sparse()]
    *loaded, dtype = round_trip(tmp_path, [*tensors, torch.bfloat16], [])
    assert [it.to_dense().tolist() for it in loaded] == [it.to_dense().tolist() for it in tensors]
    assert dtype is torch.bfloat16


def test_a_module_comes_with_its_modes_buffers_gradients_and_ties(tmp_path):
    def make(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Linear(3, 3), nn.Linear(3, 1))
        model[2].weight = model[0].weight
        model[0].register_buffer("cache", torch.randn(seed), persistent=False)
        return model

    saved = make(1)
    saved[1].eval()
    saved[3].requires_grad_(False)
    saved(torch.ones(3)).backward()
    live = round_trip(tmp_path, saved, make(2))

    assert weights_of(live) == weights_of(saved)
    assert live[2].weight is live[0].weight
    assert [it.training for it in live] == [True, False, True, True]
    assert tensor_bits([live[0].cache, live[0].weight.grad]) == tensor_bits(
        [saved[0].cache, saved[0].weight.grad]
    )
    assert (live[3].weight.grad, live[3].weight.requires_grad) == (None, False)
    assert "thing/2.weight" not in trainback.open(tmp_path).tensors()


def test_what_does_not_fit_is_refused_by_its_path(tmp_path):
    with pytest.raises(trainback.Error, match="lazy/value: it is not initialized"):
        trainback.Run(tmp_path).track(lazy=nn.LazyLinear(2).weight)
    with pytest.raises(
        trainback.Error, match=r"(?s)cannot restore thing.*size mismatch for weight"
    ):
        round_trip(tmp_path, nn.Linear(2, 2), nn.Linear(2, 3))
    with pytest.raises(trainback.Error, match=r"weight is torch\.float32 in the snapshot"):
        trainback.Run(tmp_path).track(thing=nn.Linear(2, 2).double())


def test_a_loss_scaler_a_schedule_and_an_average_with_accumulation_across_epochs(tmp_path):
    def train(run):
        trainback.seed(3)
        model = nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 1, 1)
        )
        model.to(memory_format=torch.channels_last)
        temperature, noise = nn.Parameter(torch.ones(())), torch.Generator().manual_seed(1)
        optimizer = torch.optim.AdamW([*model.parameters(), temperature], fused=True)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2])
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        averaged = torch.optim.swa_utils.AveragedModel(model)
        run.track(model=model, optimizer=optimizer, scheduler=scheduler, scaler=scaler)
        run.track(averaged=averaged, temperature=temperature, noise=noise, scales=(scales := []))
        for _ in range(run.epoch, 4):
            for _ in run.steps(range(5)):
                loss = model(torch.randn(2, 2, 5, 5, generator=noise)).square().mean() * temperature
                scaler.scale(loss * (1e38 if run.step == 7 else 1)).backward()
                if run.step % 3 == 2:
                    scaler.step(optimizer)
                    scaler.update()
                    optimizer.zero_grad()
                    averaged.update_parameters(model)
                    scales.append(scaler.get_scale() / 2**16)
                run.log(loss=loss)
            scheduler.step()
        return weights_of(model), weights_of(averaged), temperature.item(), scales

    assert expect_exact_resumes(tmp_path, train)[-1] == [1, 2, 1, 1, 2, 2]


SCHEDULES = {
    "one cycle": lambda it: lr_scheduler.OneCycleLR(it, 0.1, total_steps=9),
    "cyclic": lambda it: lr_scheduler.CyclicLR(it, 0.01, 0.1, step_size_up=2),
    "lambda": lambda it: lr_scheduler.LambdaLR(it, lambda step: 1 / (1 + step)),
    "restarts": lambda it: lr_scheduler.CosineAnnealingWarmRestarts(it, 2, 2),
    "averaging": lambda it: torch.optim.swa_utils.SWALR(it, 0.05, 4),
    "warm-up": lambda it: lr_scheduler.SequentialLR(
        it, [lr_scheduler.LinearLR(it), lr_scheduler.CosineAnnealingLR(it, 4)], [2]
    ),
}


@pytest.mark.parametrize("kind", SCHEDULES)
def test_the_rate_of_every_step_is_the_unbroken_runs(tmp_path, kind):
    def train(run):
        optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], 0.1)
        scheduler = SCHEDULES[kind](optimizer)
        run.track(optimizer=optimizer, scheduler=scheduler, rates=(rates := []))
        for _ in run.steps(range(3), epochs=2):
            optimizer.step()
            scheduler.step()
            rates.append(optimizer.param_groups[0]["lr"])
        return rates

    assert len(set(expect_exact_resumes(tmp_path, train))) > 2


def test_diff_names_an_optimizer_that_was_reset_after_a_restore(tmp_path):
    def train(folder, reset=False):
        trainback.seed(0)
        model = nn.Linear(2, 1)
        optimizer = torch.optim.Adam(model.parameters())
        with trainback.Run(folder, every=4) as run:
            run.track(model=model, optimizer=optimizer)
            for step in run.steps(range(5)):
                if step < 4:
                    model(torch.randn(2)).backward()
                    optimizer.step()
                elif reset:
                    for slot in optimizer.state[model.weight].values():
                        slot.zero_()
        return folder

    unbroken = train(tmp_path / "unbroken")
    full = train(cut_back(unbroken, 4, tmp_path / "full"))
    reset = train(cut_back(unbroken, 4, tmp_path / "reset"), reset=True)
    assert command("diff", unbroken, full, "--step", 5)[0] == 0
    code, result = command("diff", unbroken, reset, "--step", 5)
    slots = [f"optimizer/state/0/{name}" for name in ("exp_avg", "exp_avg_sq", "step")]
    assert (code, sorted(result["differs"])) == (1, slots)


def test_float32_slots_of_bf16_weights_are_not_rounded(tmp_path):
    def make():
        weight = nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
        return weight, torch.optim.SGD([weight])

    (weight, saved), (other, live) = make(), make()
    saved.state[weight]["master"] = torch.tensor([1.0001, 2.0003])
    round_trip(tmp_path, saved, live)
    assert tensor_bits([live.state[other]["master"]]) == tensor_bits(
        [saved.state[weight]["master"]]
    )
