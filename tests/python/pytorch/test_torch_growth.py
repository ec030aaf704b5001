"""The short cuts that long epochs and large models take give what the long way does."""

import numpy as np
import pytest
import recorded
import torch
from torch import nn
from torch.utils import data
from torch_support import tensor_bits, weights_of

import trainback
from trainback._adapters.torch.data import plans

COUNT = 23


class Refilled(data.Sampler):
    def __iter__(self):
        batch = []
        for size in torch.randint(0, 4, (9,)).tolist():
            batch[:] = range(size)
            yield batch


INDICES = {
    "in order": lambda own: data.SequentialSampler(range(COUNT)),
    "shuffled": lambda own: data.RandomSampler(range(COUNT)),
    "own generator": lambda own: data.RandomSampler(range(COUNT), generator=own),
    "fewer": lambda own: data.RandomSampler(range(COUNT), num_samples=10, generator=own),
    "weighted": lambda own: data.WeightedRandomSampler([1, 2, 3], COUNT),
    "a rank's": lambda own: data.DistributedSampler(range(COUNT), 2, 1),
    "NumPy's": lambda own: np.arange(COUNT, dtype=np.uint16),
    "other keys": lambda own: ["a", 2**70, True, (1, 2), 5],
    "huge": lambda own: [1, 2**70],
    "none": lambda own: [],
}


@pytest.mark.parametrize("ahead", [2, 100])
@pytest.mark.parametrize("name", [*INDICES, "refilled"])
def test_a_plan_has_the_samplers_batches_and_makes_its_draws(name, ahead, monkeypatch):
    monkeypatch.setattr(plans, "_AT_ONCE", 8)

    def planned(sampler):
        plan = plans.Plan(plans.batches_of(sampler))
        while not plan.is_complete:
            plan.extend(ahead)
        return [plan[it] for it in range(plan.count)]

    def outcome(read, size, drop_last):
        torch.manual_seed(1)
        own = torch.Generator().manual_seed(2)
        sampler = INDICES[name](own) if name in INDICES else Refilled()
        batches = read(data.BatchSampler(sampler, size, drop_last) if size else sampler)
        return repr([*map(plans.copy_of, batches)]), torch.rand(1), torch.rand(1, generator=own)

    for size, drop_last in ((None, False), (1, False), (5, False), (5, True)):
        if name in INDICES or size is None:
            expected = outcome(iter, size, drop_last)
            assert outcome(planned, size, drop_last) == expected
            assert outcome(plans.batches_of, size, drop_last) == expected


@pytest.mark.parametrize("has_own", [False, True])
@pytest.mark.parametrize("added", [0, 3])
def test_a_shuffle_draws_when_the_sampler_does_also_if_the_dataset_grows(has_own, added):
    def outcome(read):
        torch.manual_seed(1)
        own, samples = torch.Generator().manual_seed(2) if has_own else None, [0] * COUNT
        batches = read(data.BatchSampler(data.RandomSampler(samples, generator=own), 5, False))
        seen = [torch.rand(1, generator=own).item()]
        for batch in batches:
            seen += batch, torch.rand(1, generator=own).item()
            samples[COUNT:] = [0] * added
        return seen

    assert outcome(plans.batches_of) == outcome(iter)


def test_skipping_within_a_shuffle_arrives_where_reading_does(monkeypatch):
    monkeypatch.setattr(plans, "_AT_ONCE", 3)
    sampler = data.BatchSampler(data.RandomSampler(range(COUNT)), 2, False)
    torch.manual_seed(1)
    whole = [*sampler]
    for read in range(4):
        for skipped in range(len(whole) + 3):
            torch.manual_seed(1)
            batches = plans.batches_of(sampler)
            assert [next(batches) for _ in range(read)] == whole[:read]
            assert batches.skip_batches(skipped) == min(skipped, len(whole) - read)
            assert [*batches] == whole[read + skipped :]


@pytest.mark.parametrize("is_hooked", [False, True])
def test_each_group_of_an_optimizer_gets_its_slots_and_a_hook_sees_lists(tmp_path, is_hooked):
    def train(folder, until):
        torch.manual_seed(1)
        model, seen = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), []
        groups = [{"params": it.parameters(), "fused": it is model[1]} for it in model]
        optimizer = torch.optim.Adam(groups)
        if is_hooked:
            optimizer.register_load_state_dict_pre_hook(
                lambda _, saved: seen.append([it["params"] for it in saved["param_groups"]])
            )
        with trainback.Run(tmp_path / folder) as run:
            run.track(model=model, optimizer=optimizer)
            for _ in run.steps(range(4), until=until):
                optimizer.zero_grad()
                model(torch.rand(2)).sum().backward()
                optimizer.step()
        return weights_of(model), seen

    train("a", 2)
    assert train("a", 4) == (train("b", 4)[0], [[[0, 1], [2, 3]]] * is_hooked)


class Doubling(nn.Linear):
    """It has its own way of loading."""

    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.doubled = self.weight.detach() * 2


@pytest.mark.parametrize("last", [nn.Linear, Doubling])
def test_large_weights_come_back_in_place_though_the_script_changes_them_again(tmp_path, last):
    def make(seed):
        torch.manual_seed(seed)
        layers = nn.Conv2d(32, 32, 3), nn.Linear(80, 80), nn.Linear(80, 80), last(80, 80)
        model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        model[2].weight = model[1].weight
        model.register_buffer("grown", torch.rand(5000))
        return model, torch.optim.Adam(model.parameters())

    def state_of(model, optimizer):
        slots = [it for each in optimizer.state.values() for it in each.values()]
        tensors = [*slots, *(it.grad for it in model.parameters())]
        return weights_of(model), tensor_bits(tensors), [it.stride() for it in tensors]

    model, optimizer = make(1)
    with trainback.Run(tmp_path) as run:
        run.track(model=model, optimizer=optimizer)
        for _ in run.steps([0]):
            sum(it.square().sum() for it in model.parameters()).backward()
            optimizer.step()
            model.grown = torch.rand(9000)
    other, its_optimizer = make(2)
    addresses = [it.data_ptr() for it in other.parameters()]
    with trainback.Run(tmp_path) as run:
        run.track(model=other, optimizer=its_optimizer)
        assert state_of(other, its_optimizer) == state_of(model, optimizer)
        other[1].weight.data[40, 3] += 1
        its_optimizer.state[other[3].weight]["exp_avg"].data[7, 7] += 1
        assert list(run.steps([0])) == []
    assert state_of(other, its_optimizer) == state_of(model, optimizer)
    assert [it.data_ptr() for it in other.parameters()] == addresses
    assert last is nn.Linear or other[3].doubled.equal(model[3].weight * 2)


def test_an_unchanged_script_with_no_room_for_a_copy_is_saved_and_resumed(tmp_path):
    """A table and a buffer take 48 MiB each."""
    recorded.write(
        tmp_path,
        """
        import resource, zlib
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        model, table = nn.Linear(1, 1), np.zeros(6 << 20)
        model.register_buffer("seen", torch.zeros(12 << 20))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (63 << 20), resource.RLIM_INFINITY))
        for x in DataLoader(torch.rand(9, 1), shuffle=True):
            tick()
            optimizer.zero_grad()
            (model(x) + model.seen[0] + table[0]).square().sum().backward()
            optimizer.step()
            model.seen[::100_003] += x.item()
            table[::100_003] -= x.item()
        show(model.weight, zlib.crc32(table), zlib.crc32(model.seen.numpy()))
        """,
    )
    killed = recorded.record(tmp_path, KILL_AT=9)
    assert "too little memory for a copy" in killed.err, killed.err
    resumed = recorded.record(tmp_path)
    assert resumed.result == recorded.plain(tmp_path).result and resumed.ticks == 3
