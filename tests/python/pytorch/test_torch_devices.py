"""What trainback does for tensors on a GPU, with the CPU standing in for one."""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import recorded
import stand_in
import torch
from support import command, cut_back, execute, expect_exact_resumes, script
from torch import nn
from torch_support import tensor_bits, torchrun, weights_of

import trainback
from trainback._adapters.torch import generators, moves, private_api, rnn_dropout, transfers
from trainback._adapters.torch.adapter import ADAPTER
from trainback._interface.state import GlobalGenerator

HERE = str(Path(__file__).parent)


@pytest.fixture
def gpu():
    with stand_in.installed() as device:
        yield device


def made(width=300):
    trainback.seed(0)
    model = nn.Sequential(nn.Linear(3, width), nn.Dropout(), nn.Linear(width, 100))
    return model, torch.optim.Adam(model.parameters())


def train(run, data=None, each_step=lambda: None, parts=None):
    model, optimizer = parts or made()
    run.track(model=model, optimizer=optimizer)
    for x in run.steps(data or stand_in.batches(6)):
        each_step()
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(loss=loss, twice=2 * loss.bfloat16())
    return weights_of(model)


def journal_of(folder):
    entries = trainback.open(folder).journal()
    return [(it.step, it.loss, it.metrics, it.rng, it.update, it.data) for it in entries]


def test_no_call_in_a_recorded_step_syncs(tmp_path, gpu):
    counts = []

    def each_step():
        counts.append(len(gpu.syncs))
        gpu.stay_behind()

    with trainback.Run(tmp_path, every=20) as run:
        train(run, stand_in.batches(24), each_step)
    assert counts[19] - counts[0] == 0, gpu.syncs
    assert counts[20] > counts[19]  # The snapshot does, so the count can see one.


def test_the_late_journal_and_the_snapshots_are_those_of_the_cpu(tmp_path):
    with trainback.Run(tmp_path / "cpu", every=11) as run:
        train(run, stand_in.batches(24))
    with stand_in.installed(), trainback.Run(tmp_path / "gpu", every=11) as run:
        train(run, stand_in.batches(24))
    ours, theirs = journal_of(tmp_path / "gpu"), journal_of(tmp_path / "cpu")
    assert [it[:-1] for it in ours] == [it[:-1] for it in theirs]
    assert len({it[-1] for it in ours}) == 24
    assert trainback.open(tmp_path / "gpu").digest() == trainback.open(tmp_path / "cpu").digest()


def test_a_restart_verifies_what_was_read_late_and_names_a_changed_batch(tmp_path, gpu):
    expect_exact_resumes(tmp_path, train, steps=[0, 3])
    data = stand_in.batches(6)
    data[4][2, 1] *= -1
    with pytest.raises(trainback.Error, match="data changed at step 4"):
        train(trainback.Run(cut_back(tmp_path / "unbroken", 3, tmp_path / "cut")), data)


@pytest.mark.parametrize("shape", [(3, 5), (2, 40_000), (1, 70_001)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_a_digest_moves_with_any_bit_of_its_row_and_not_with_the_address(gpu, shape, dtype):
    reader, rows = transfers.Reader(gpu), shape[0]
    values = (torch.rand(shape) * 100).to(dtype)
    first = reader.digest(values, rows).value()
    shifted = torch.cat([values.new_zeros(1), values.flatten()])[1:]
    assert reader.digest(shifted, rows).value().tolist() == first.tolist()
    for place in (0, values.nbytes // rows // 2, values.nbytes // rows - 1):
        other = values.clone()
        other.view(torch.uint8)[-1, place] ^= 0x80
        moved = (reader.digest(other, rows).value() != first).any(axis=1)
        assert moved.tolist() == [False] * (rows - 1) + [True]


@pytest.mark.parametrize(
    ("every", "count"), [(100, 20), (4, 20), (100, 4)], ids=["later", "snapshot", "end"]
)
def test_a_nan_that_is_read_late_is_the_failure_of_its_own_step(tmp_path, gpu, every, count):
    data = stand_in.batches(count)
    data[3][1, 0] = torch.nan
    for _ in range(2):  # A restart meets it again.
        with pytest.raises(trainback.NonFiniteError, match="loss of step 3"):
            train(trainback.Run(tmp_path, every=every), data)
        run = trainback.open(tmp_path)
        assert (run.failure.step, run.failure.kind, run.snapshots) == (3, "nonfinite", [0])
        assert [it.step for it in run.journal() if it.loss is not None] == [0, 1, 2]
        assert len(run.journal()) == 3
    assert tensor_bits([trainback.Run(tmp_path).batch(3)]) == tensor_bits([data[3]])


@pytest.mark.parametrize("is_broken", [False, True])
def test_an_exception_with_steps_unread_is_recorded_and_the_run_goes_on(tmp_path, gpu, is_broken):
    def fail():
        if run.step == 5:
            gpu.is_broken = is_broken
            gpu.catch_up()
            raise RuntimeError("out of luck")

    with pytest.raises(RuntimeError, match="luck"), trainback.Run(tmp_path / "a", every=3) as run:
        train(run, each_step=fail)
    gpu.is_broken = False
    assert trainback.open(tmp_path / "a").failure.step == 5
    assert [it[1] is None for it in journal_of(tmp_path / "a")] == [False] * 5
    for name in "ab":
        with trainback.Run(tmp_path / name, every=3) as run:
            train(run)
    assert journal_of(tmp_path / "a") == journal_of(tmp_path / "b")


def test_a_kernels_error_is_the_failure_of_the_step_that_launched_it(tmp_path, gpu):
    def fail_late():
        if run.step == 3:
            gpu.catch_up()
        if run.step == 5:
            gpu.is_broken = True
            raise RuntimeError("from a later call")

    with pytest.raises(RuntimeError, match="later"), trainback.Run(tmp_path, every=100) as run:
        train(run, each_step=fail_late)
    failure = trainback.open(tmp_path).failure
    assert (failure.step, failure.where) == (3, "a kernel on the GPU")
    assert failure.message == "device-side assert triggered"
    assert [it[1] is not None for it in journal_of(tmp_path)] == [True] * 3


def test_a_gpu_that_is_first_used_in_the_loop_has_its_generator_restored(tmp_path):
    started = {}

    def start(_names=()):
        fresh = GlobalGenerator.of(generator := torch.Generator().manual_seed(5), generators.KIND)
        return started.setdefault("cuda0", (fresh, generator))[1]

    def train_late(run):
        started.clear()
        total = run.track(total=torch.zeros(2)).total
        for _ in run.steps(range(6)):
            total += torch.rand(2, generator=start())
        return total.tolist()

    with (
        mock.patch.object(
            generators, "cuda_generators", lambda: {k: started[k][0] for k in started}
        ),
        mock.patch.object(ADAPTER, "start_generators", start),
    ):
        expect_exact_resumes(tmp_path, train_late)


@pytest.mark.parametrize("is_moved_in_loop", [False, True])
def test_a_restart_moves_only_a_model_that_the_loop_has_moved(tmp_path, is_moved_in_loop):
    class Movable(nn.Linear):
        place = "cpu"

        def to(self, place):
            self.place = place

    def start(place):
        (model := Movable(2, 2)).to(place)
        with trainback.Run(tmp_path, every=2) as run:
            run.track(model=model)
            restored = model.place
            for _ in run.steps(range(4)):
                model.to("cuda:0")
        return restored

    with (
        mock.patch.object(moves, "_device_of", lambda it: it.place),
        mock.patch.object(moves, "torch", mock.Mock()),
        mock.patch.object(moves, "devices", mock.Mock()),
    ):
        start("cpu" if is_moved_in_loop else "cuda:0")
        assert start("cpu") == ("cuda:0" if is_moved_in_loop else "cpu")


# By such a name, the stand-in is no part of the state that `record` finds.
ON_STAND_IN = f"""
sys.path.append({HERE!r})
import stand_in
__installed__ = stand_in.installed()
__gpu__ = __installed__.__enter__()
"""
UNDER_RECORD = f"""{ON_STAND_IN}
model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))
optimizer, data, counts = torch.optim.Adam(model.parameters()), stand_in.batches(48), []
if "POISON" in os.environ:
    data[13][0, 0] = torch.nan
for pair in zip(data[::2], data[1::2]):
    __gpu__.stay_behind()
    print("syncs", len(__gpu__.syncs), file=sys.stderr)
    optimizer.zero_grad()
    for x in pair:
        model(x).square().mean().backward()
    optimizer.step()
    tick()
    if os.environ.get("TERM_AT") == str(sys.modules["recorded"]._ticks):
        os.kill(os.getpid(), 15)
show(model)
"""


def test_record_syncs_in_no_step_and_resumes_after_kills_with_steps_unread(tmp_path):
    whole, _ = recorded.expect_exact(tmp_path, UNDER_RECORD, kills=(8, 12), every=7)
    counts = [int(it.split()[1]) for it in whole.err.splitlines() if it.startswith("syncs")]
    assert counts[20] - counts[14] == 0
    assert counts[21] > counts[20]


def test_sigterm_leaves_no_step_unread(tmp_path):
    recorded.write(tmp_path, UNDER_RECORD)
    assert recorded.record(tmp_path, every=100, TERM_AT=5).code == -signal.SIGTERM
    assert [it[1] is not None for it in journal_of(tmp_path / "run")] == [True] * 7
    assert "verified 2 repeated steps" in recorded.record(tmp_path, every=100).err


def test_record_ends_at_a_late_nan_and_the_script_goes_on(tmp_path):
    recorded.write(tmp_path, UNDER_RECORD)
    done = recorded.record(tmp_path, every=100, POISON=1)
    assert (done.code, done.ticks) == (0, 24), done.err
    assert trainback.open(tmp_path / "run").failure.step == 6
    assert len(journal_of(tmp_path / "run")) == 6


def test_a_snapshot_copies_aside_in_stages_and_only_what_has_changed(tmp_path, gpu):
    frozen = torch.randn(300, 301).T
    state, copied = {"frozen": frozen, "moving": torch.zeros(20_000), "none": torch.zeros(0)}, []
    with mock.patch.object(transfers, "_STAGE_BYTES", 50_001), trainback.Run(tmp_path, 1) as run:
        run.track(state=state)
        for step in run.steps(range(4)):
            copied.append(gpu.downloaded_aside)
            state["moving"] += 1
            if step == 2:
                frozen.data[17, 299] *= -1  # No version counter shows this.
    moving, whole = state["moving"].nbytes, state["moving"].nbytes + frozen.nbytes
    assert [b - a for a, b in zip([0, *copied], copied, strict=False)] == [
        *(whole, moving, moving, whole)
    ]
    assert gpu.downloaded - gpu.downloaded_aside < 1000
    saved = trainback.open(tmp_path).tensors()
    assert (saved["state/frozen"].tolist(), saved["state/moving"][-1]) == (frozen.tolist(), 4)


def test_a_restore_fills_the_tensors_that_are_there_and_makes_the_others_once(tmp_path, gpu):
    def held():
        slots = [it for each in optimizer.state.values() for it in each.values()]
        return [*slots, *model.parameters(), *(it.grad for it in model.parameters()), average]

    def track(run):
        run.track(average=average)
        return run

    (model, optimizer), average = made(), torch.ones(5)
    with trainback.Run(tmp_path, every=3) as run:
        train(track(run), parts=(model, optimizer))
        before, bits = held(), tensor_bits(held())
        addresses = [it.data_ptr() for it in before]
        run.restore(3)
        assert tensor_bits(held()) != bits
        run.restore(6)
    assert (tensor_bits(held()), [it.data_ptr() for it in held()]) == (bits, addresses)
    assert gpu.uploaded == 0

    model, optimizer = made()
    with trainback.Run(tmp_path, every=3) as run:
        train(track(run), parts=(model, optimizer))
    assert gpu.uploaded == sum(it.nbytes for s in optimizer.state.values() for it in s.values())


RANKS = f"""
import json, os, sys, torch, torch.distributed as dist, trainback
{ON_STAND_IN}
dist.init_process_group("gloo")
rank, report = dist.get_rank(), {{}}
for name in ("late", "poisoned"):
    trainback.seed(0)
    model = torch.nn.Linear(3, 8000)
    optimizer, own = torch.optim.SGD(model.parameters(), 0.01), torch.full([20_000], rank)
    data, before = stand_in.batches(12)[rank::2], __gpu__.downloaded_aside
    if (name, rank) == ("poisoned", 1):
        data[4][0, 0] = torch.nan
    try:
        with trainback.Run(name, every=3) as run:
            run.track(model=model, optimizer=optimizer, own=own)
            for x in run.steps(data):
                __gpu__.catch_up()
                loss = model(x).square().mean()
                loss.backward()
                for weight in model.parameters():
                    dist.all_reduce(weight.grad)
                optimizer.step()
                optimizer.zero_grad()
                run.log(loss=loss)
                report.setdefault(name, []).append(loss.item())
    except (trainback.NonFiniteError, trainback.RankEnded) as error:
        report["error"] = type(error).__name__
    report[name + " copied"] = __gpu__.downloaded_aside - before
json.dump(report, open(f"rank{{rank}}", "w"))
dist.barrier()
"""


def test_ranks_read_late_together_and_one_copies_what_is_equal(tmp_path):
    done = execute(torchrun(2, script(tmp_path, RANKS)[1]), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"rank{it}").read_text()) for it in range(2))
    means = [a / 2 + b / 2 for a, b in zip(first["late"], second["late"], strict=True)]
    assert [it[1] for it in journal_of(tmp_path / "late")] == means
    weight, bias, own = 3 * 8000 * 4, 8000 * 4, 20_000 * 8
    assert first["late copied"] == 3 * (weight + bias) + own
    assert second["late copied"] == 3 * bias + own
    assert trainback.open(tmp_path / "late").tensors()["@ranks/1/own"].tolist() == [1] * 20_000

    failure = trainback.open(tmp_path / "poisoned").failure
    assert (failure.step, failure.message[:7]) == (4, "rank 1:")
    assert (first["error"], second["error"]) == ("RankEnded", "NonFiniteError")
    assert len(journal_of(tmp_path / "poisoned")) == 4


CRASHING = f"""
import os, sys, torch, trainback
{ON_STAND_IN}
trainback.seed(0)
run, model = trainback.Run(sys.argv[1], every=2), torch.nn.Linear(3, 1)
run.track(model=model)
for x in run.steps(stand_in.batches(9)):
    run.log(loss=model(x).sum())
    if run.step == 5:
        os.abort()
"""


def test_a_crash_with_a_step_unread_is_blamed_on_its_own_step_and_replays(tmp_path):
    words = [*script(tmp_path, CRASHING), tmp_path / "run"]
    assert execute(words).returncode == -signal.SIGABRT
    assert trainback.open(tmp_path / "run").failure.step == 5
    assert journal_of(tmp_path / "run")[4][1] is None
    _, result = command("replay", tmp_path / "run", "--", *words)
    assert (result["status"], result["failure"]["step"]) == ("failed", 5)


@pytest.mark.parametrize(
    ("gpus", "was_strict", "is_strict"), [(0, False, False), (0, True, True), (1, False, True)]
)
def test_seed_is_strict_with_a_gpu_and_weakens_nothing(gpus, was_strict, is_strict):
    torch.use_deterministic_algorithms(was_strict)
    compiler = sys.modules["torch._inductor.config"]
    try:
        with mock.patch("torch.cuda.device_count", lambda: gpus), mock.patch.dict(os.environ):
            os.environ.pop("TORCHINDUCTOR_DETERMINISTIC", None)
            trainback.seed(0)
            assert os.environ["TORCHINDUCTOR_DETERMINISTIC"] == "1"
        assert torch.are_deterministic_algorithms_enabled()
        assert getattr(compiler, "deterministic", True)
        assert torch.is_deterministic_algorithms_warn_only_enabled() != is_strict
    finally:
        torch.use_deterministic_algorithms(False)


class Cudnn:
    """A GPU's generator with the RNNs' dropout buffer, as PyTorch's sources have them."""

    def __init__(self):
        self.offset, self.needs_seed, self.buffer = 0, True, None

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset, self.needs_seed = offset, True

    def get_state(self):
        return torch.tensor(self.offset)

    def set_state(self, state):
        self.set_offset(int(state))

    def find_buffer(self):
        if self.needs_seed:
            self.buffer, self.needs_seed = torch.tensor([1000 * self.offset]), False
            self.offset += 4
        return self.buffer

    def step(self):
        self.offset += 8
        return self.offset, int(self.find_buffer().add_(1))


@pytest.mark.parametrize("is_reseeded", [False, True])
@pytest.mark.parametrize("taken", [0, 2])
def test_rnn_dropout_is_saved_without_a_trace_and_goes_on(taken, is_reseeded):
    rnn_dropout.note_layers([nn.LSTM(1, 1, 2, dropout=0.5)])
    plain, saved, restored = Cudnn(), Cudnn(), Cudnn()
    for it in (plain, saved):
        for _ in range(taken):
            it.step()
        if is_reseeded:
            it.set_offset(40)
    state = saved.get_state(), rnn_dropout.generator_of(saved, saved.find_buffer).get()
    restored.step()
    restored.set_state(state[0])
    rnn_dropout.generator_of(restored, restored.find_buffer).set(state[1])
    expected = [plain.step() for _ in range(2)]
    assert [[it.step() for _ in range(2)] for it in (saved, restored)] == [expected] * 2


def test_the_dropout_buffer_is_found_among_the_operators_arguments():
    operator = torch.ops.aten._cudnn_rnn.default
    assert private_api.dropout_buffer_among(operator, range(16)) == 15
    assert rnn_dropout._find_buffer(torch.device("cpu")) is None
