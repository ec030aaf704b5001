"""Models and optimizers whose parts change in the middle of a run."""

import pytest
import torch
from recorded import expect_exact
from support import cut_back, expect_exact_resumes
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch_support import weights_of

import trainback


class Shifted(nn.Module):
    def __init__(self, weight, scale):
        super().__init__()
        self.scale, self.dropout = scale, nn.Dropout(0.2)
        self.shift = nn.Parameter(torch.randn_like(weight))

    def forward(self, weight):
        return weight + self.scale * self.dropout(self.shift)


class Opaque(nn.Module):
    def __init__(self):
        super().__init__()
        self.function = lambda it: 2 * it

    def forward(self, weight):
        return self.function(weight)


def thaw(model, optimizer, scheduler):
    model[:2].requires_grad_()
    model[1].track_running_stats = True
    optimizer.add_param_group({"params": model[:2].parameters(), "lr": 0.02, "initial_lr": 0.02})
    scheduler.base_lrs.append(0.02)
    scheduler.lr_lambdas.append(scheduler.lr_lambdas[0])


def extend(model, optimizer, _):
    optimizer.param_groups[0]["params"] += model[0].requires_grad_().parameters()


def prune_more(model, *_):
    prune.l1_unstructured(model[2], "weight", 0.3)


def prune_for_good(model, *_):
    prune.remove(prune.random_unstructured(model[2], "weight", 0.3), "weight")


def shift(model, optimizer, _):
    parametrize.register_parametrization(model[2], "weight", Shifted(model[2].weight, 0.5))
    optimizer.param_groups[0]["params"].append(model[2].parametrizations.weight[-1].shift)


def normalize(model, *_):
    parametrizations.spectral_norm(model[2], n_power_iterations=2)
    parametrizations.orthogonal(model[3], orthogonal_map="cayley")


def split(model, optimizer, _):
    parametrizations.weight_norm(model[3])
    optimizer.param_groups[0]["params"] += model[3].parametrizations.parameters()


def grow(model, *_):
    model.seen = torch.cat([model.seen, torch.randn(2)])


def trainer(change, steps=(), epochs=(), prepare=lambda _: None):
    def train(run):
        trainback.seed(0)
        model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 2))
        model.register_buffer("seen", torch.zeros(0))
        model[:2].requires_grad_(False)
        model[1].track_running_stats = False
        prepare(model)
        optimizer = torch.optim.Adam(model[2:].parameters(), 0.05)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda it: 0.9**it)
        run.track(optimizer=optimizer, scheduler=scheduler, model=model)
        for epoch in run.epochs(3):
            if epoch in epochs:
                change(model, optimizer, scheduler)
            for _ in run.steps(range(2)):
                if run.step in steps:
                    change(model, optimizer, scheduler)
                loss = model(torch.randn(4, 3)).square().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
                scheduler.step()
                run.log(loss=loss)
        return weights_of(model), list(model.state_dict())

    return train


@pytest.mark.parametrize(
    "change", [thaw, extend, prune_more, prune_for_good, shift, normalize, split, grow]
)
def test_a_change_in_the_middle_resumes_exactly(tmp_path, change):
    """A restart at step 3 makes the change again, and one at step 5 does not."""
    train = trainer(change, steps=[0, 3] if change in (prune_more, grow) else [], epochs=[1])
    expect_exact_resumes(tmp_path, train, steps=[1, 3, 5] if change is prune_more else [3, 5])


@pytest.mark.parametrize(
    ("prepare", "undo"),
    [
        (prune_more, lambda model, *_: prune.remove(model[2], "weight")),
        (
            lambda model: parametrizations.spectral_norm(model[2]),
            lambda model, *_: parametrize.remove_parametrizations(model[2], "weight"),
        ),
    ],
)
def test_a_mask_or_a_parametrization_that_is_removed_stays_so(tmp_path, prepare, undo):
    removers = prune.remove, parametrize.remove_parametrizations
    expect_exact_resumes(tmp_path, trainer(undo, epochs=[1], prepare=prepare), steps=[3, 5])
    assert (prune.remove, parametrize.remove_parametrizations) == removers


def test_what_a_restart_cannot_make_stops_it_unless_the_script_makes_it_again(tmp_path):
    def change(model, *_):
        parametrize.register_parametrization(model[2], "weight", Opaque())

    train = trainer(change, epochs=[1])
    expect_exact_resumes(tmp_path, train, steps=[3])
    later = cut_back(tmp_path / "unbroken", 5, tmp_path / "later")
    with pytest.raises(trainback.Error, match=r"parametrized 2\.weight with a Opaque"):
        train(trainback.Run(later))


def test_a_script_that_builds_other_parts_than_the_run_is_refused(tmp_path):
    with trainback.Run(tmp_path / "run", every=1) as run:
        trainer(None, prepare=prune_more)(run)
    with pytest.raises(trainback.Error, match=r"was 2\.weight pruned"):
        trainer(None)(trainback.Run(cut_back(tmp_path / "run", 3, tmp_path / "cut")))


@pytest.mark.filterwarnings("ignore")
def test_observers_resize_tensors_that_have_been_saved_hashed_and_restored(tmp_path):
    def train(run):
        trainback.seed(0)
        model = nn.Sequential(nn.Linear(3, 5), nn.Linear(5, 1))
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
        torch.ao.quantization.prepare_qat(model, inplace=True)
        optimizer, kept = torch.optim.SGD(model.parameters(), 0.1), {"history": torch.zeros(1)}
        run.track(model=model, optimizer=optimizer, kept=kept)
        for x in run.steps([torch.randn(3, 8)[:, ::2].T for _ in range(4)]):
            model(x).sum().backward()
            optimizer.step()
            kept["history"].resize_(run.step + 2)[-1] = run.step
            assert all(it.untyped_storage().resizable() for it in (x, *model.parameters()))
        return weights_of(model), kept["history"].tolist()

    expect_exact_resumes(tmp_path, train, steps=[0, 2])


CHANGING = """
from torch.nn.utils import parametrizations, parametrize, prune

class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
    def forward(self, weight):
        return self.scale * weight

model = nn.Sequential(nn.Linear(3, 6), nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 1))
model[0].requires_grad_(False)
optimizer = torch.optim.Adam(model[1:].parameters(), 0.02)
for epoch in range(5):
    if epoch == 1:
        parametrize.register_parametrization(model[2], "weight", Scaled(0.5))
        optimizer.add_param_group({"params": model[0].requires_grad_().parameters()})
    for i in range(5):
        if (epoch, i) in ((0, 2), (2, 1)):
            prune.l1_unstructured(model[1], "weight", 0.2)
        if (epoch, i) == (1, 2):
            parametrizations.spectral_norm(model[3])
        if (epoch, i) == (3, 1):
            prune.remove(model[1], "weight")
        optimizer.zero_grad()
        model(torch.randn(4, 3)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        tick()
show(model)
"""


def test_record_resumes_a_script_that_prunes_parametrizes_and_thaws(tmp_path):
    whole, _ = expect_exact(tmp_path, CHANGING, kills=(6, 7, 8, 9))
    assert "changed the layers" not in whole.err


def test_lazy_layers_take_their_sizes_from_the_first_batch_under_record(tmp_path):
    script = """
        model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.LazyLinear(1))
        optimizer = torch.optim.Adam(model.parameters())
        for x in torch.randn(14, 4, 3):
            tick()
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        show(model, repr(model))
    """
    expect_exact(tmp_path, script, kills=(2, 11))


def test_lazy_layers_resume_with_a_run(tmp_path):
    def train(folder, steps):
        torch.manual_seed(0)
        model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.LazyLinear(1))
        optimizer = torch.optim.Adam(model.parameters())
        with trainback.Run(folder) as run:
            run.track(model=model, optimizer=optimizer)
            for _ in run.steps(range(steps)):
                optimizer.zero_grad()
                model(torch.randn(4, 3)).square().mean().backward()
                optimizer.step()
        return weights_of(model)

    train(tmp_path / "a", 3)
    assert train(tmp_path / "a", 6) == train(tmp_path / "b", 6)
