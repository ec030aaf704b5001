"""What a portable run promises across processes. The operators have tests of their own."""

import shutil
import sys

import pytest
from support import IS_THOROUGH, cut_back, execute, files_in, script, succeed
from warm import Warm, warm_python

import trainback

SCRIPT = """
    import os, signal, sys
    import torch
    from torch import nn

    setting = os.environ.get
    if "RUN" in os.environ:
        import trainback
    if setting("PORTABLE"):
        trainback.portable()
    exec(setting("FIRST", ""))
    torch.manual_seed(0)
    torch.set_num_threads(int(setting("THREADS", 1)))
    model = nn.Sequential(
        nn.Linear(300, 128), nn.LayerNorm(128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), float(setting("RATE", 0.01)), momentum=0.9)
    rows, labels = torch.randn(640, 300), torch.arange(640) % 10
    weights = torch.ones(640)
    weights[400] = 5000
    rows[0, 0] += float(setting("MOVED", 0))
    data = torch.utils.data.TensorDataset(rows + rows[0, 0], labels, weights)
    batches = torch.utils.data.DataLoader(data, 64)
    if "RUN" in os.environ:
        run = trainback.Run(os.environ["RUN"], every=3)
        run.track(model=model, optimizer=optimizer)
        batches = run.steps(batches)
    for x, y, weight in batches:
        optimizer.zero_grad()
        losses = nn.functional.cross_entropy(model(x), y, reduction="none")
        loss = (losses * weight).mean() + torch.randn(70_000).mean()
        loss.backward()
        optimizer.step()
        if "RUN" in os.environ:
            run.log(loss=loss)
        exec(setting("EACH", ""))
    print("threads", torch.get_num_threads())
"""
SPIKE = 6
# Libraries read these once, so each needs a new process.
OTHER_KERNELS = [
    {"ATEN_CPU_CAPABILITY": "default"},
    {"MKL_CBWR": "COMPATIBLE"},
    {"TRAINBACK_ISA": "scalar"},
    {"TRAINBACK_ISA": "avx2"},
    {"TRAINBACK_ISA": "avx512"},
]
ALL_AT_ONCE = OTHER_KERNELS[0] | OTHER_KERNELS[1] | OTHER_KERNELS[2] | {"THREADS": 3}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with warm_python(tmp_path_factory.mktemp("warm"), "torch", "torch._dynamo") as found:
        yield found


@pytest.fixture
def program(python, tmp_path):
    return Warm(python, tmp_path, SCRIPT)


def record(program, *options, out="run", **variables):
    words = "trainback", "record", "--out", out, "--every", 3, *options, "--", *program.words
    return program.execute(*words, **variables)


def can_run(variables):
    isa = variables.get("TRAINBACK_ISA", "scalar")
    return execute(["trainback", "selftest", "--isa", isa]).returncode == 0


def test_a_bundle_of_a_loss_spike_replays_as_identical_each_other_way(program):
    assert record(program, "--portable", THREADS=2).returncode == 0
    losses = [it.loss for it in trainback.open(program.folder / "run").journal()]
    assert losses[SPIKE] > 20 * max(losses[:SPIKE])
    program.command("bundle", "run", "-o", "spike.tbk", "--from", SPIKE - 2, "--to", SPIKE + 3)
    digest = program.command("inspect", "run", "--step", SPIKE + 3)["digest"]
    shutil.rmtree(program.folder / "run")

    def expect_identical(variables):
        result = program.command("replay", "spike.tbk", **variables)
        assert (result["reproduced"], result["verified_steps"]) == ("identical", 5), variables
        assert result["digest"] == digest and "may differ" not in program.err

    for threads in (1, 2, 3):
        expect_identical({"THREADS": threads})
    program.words[0] = sys.executable
    one_by_one = OTHER_KERNELS if IS_THOROUGH else []
    for variables in [ALL_AT_ONCE, *filter(can_run, one_by_one)]:
        expect_identical(variables)


def test_a_restart_needs_no_flag_and_is_verified_on_another_machine(program):
    record(program, "--portable")
    whole = trainback.open(program.folder / "run")
    assert int(whole.environment["portable"]) > 0
    cut_back(program.folder / "run", 3, program.folder / "cut")
    done = record(program, out="cut", THREADS=3, MKL_CBWR="COMPATIBLE")
    assert "verified 7 repeated steps" in program.err and "differ" not in program.err
    assert done.stdout == b"threads 3\n"
    assert trainback.open(program.folder / "cut").digest() == whole.digest()

    program.command("fork", "run", "--at", 4, "--out", "fork")
    program.execute("trainback", "resume", "fork", "--", *program.words, THREADS=2)
    assert trainback.open(program.folder / "fork").digest() == whole.digest()


def test_another_machine_is_no_excuse(program):
    program.train(False, PORTABLE=1)
    program.command("bundle", "run", "-o", "steps.tbk", "--from", 3, "--to", 6, PORTABLE=1)
    cut_back(program.folder / "run", 3, program.folder / "cut")
    before = files_in(program.folder / "cut")
    elsewhere = {"THREADS": 2, "MKL_CBWR": "COMPATIBLE", "PORTABLE": 1}
    rounds = {"EACH": "model[0].bias.data *= 1 + 2**-20"}
    for change, words in (
        (rounds, "the result changed"),
        ({"MOVED": 1e-3}, "the data changed"),
        ({"RATE": 0.0100001}, "0.0100001"),
    ):
        done = program.execute(*program.words[2:], RUN="cut", **elsewhere, **change)
        assert done.returncode == 1 and words in program.err
        assert "outside torch, such as NumPy and image decoding" in program.err
    assert files_in(program.folder / "cut") == before

    result = program.command("replay", "steps.tbk", **elsewhere, **rounds)
    assert result["code"] == 3 and "outside torch" in result["message"]


def test_the_sign_of_a_nan_in_the_weights_is_no_difference(program):
    spare = "model.spare = nn.Parameter(torch.tensor([1, float('{}')]))"
    for folder, nan in (("run", "nan"), ("other", "-nan")):
        record(program, "--portable", out=folder, EACH=spare.format(nan))
    one, other = (trainback.open(program.folder / it).journal() for it in ("run", "other"))
    assert len(one) == 10 and [it.update for it in one] == [it.update for it in other]


def test_a_replay_is_portable_unasked_and_keeps_its_own_threads(program):
    program.train(False, PORTABLE=1, THREADS=3)
    program.words[2] = sys.executable  # The variable counts when trainback is imported.
    result = program.command("replay", "run", "--from", 9, "--print", "torch.get_num_threads()")
    assert (result["reproduced"], result["printed"][0]["value"]) == ("identical", "1")


def test_another_mode_or_version_stops_with_the_cause(program):
    later = "import trainback._adapters.torch.portable as rules; rules.VERSION += 1"
    program.train(False, PORTABLE=1)
    plain = program.words[2:]
    program.execute(*plain, RUN="stock")
    for folder, variables, words in (
        ("run", {}, "the run is portable, and this process is not"),
        ("run", {"PORTABLE": 1, "FIRST": later}, "of the portable rules, and this trainback has"),
        ("stock", {"PORTABLE": 1}, "recorded with PyTorch's own arithmetic"),
    ):
        before = files_in(program.folder / folder)
        assert program.execute(*plain, RUN=folder, **variables).returncode == 1
        assert words in program.err and files_in(program.folder / folder) == before
    result = program.command("replay", "run", PORTABLE=1, FIRST=later)
    assert result["code"] == 2 and "of the portable rules" in result["message"]


ON_A_GPU = (
    "torch.cuda.is_initialized = lambda: True; torch.cuda.device_count = lambda: 1; "
    "torch.cuda.max_memory_allocated = lambda _: 512"
)
ANOTHER_FRAMEWORK = (
    "from trainback._interface import registry; import colorsys; "
    "registry.register(registry.Framework('colorsys', 99)); "
    "registry.adapter_named('colorsys').has_compiled = lambda: True"
)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"PORTABLE": 1, "EACH": ON_A_GPU}, "on the CPU, and this script uses cuda:0"),
        ({"PORTABLE": 1, "FIRST": ANOTHER_FRAMEWORK}, "this script trains with colorsys"),
        ({"EACH": "trainback.portable()"}, "comes too late, since a run has begun training"),
    ],
)
def test_what_cannot_be_portable_is_refused_by_name(program, variables, words):
    assert program.train(False, **variables).returncode == 1
    assert words in program.err.splitlines()[-1]


def test_without_torch_it_says_so(tmp_path):
    text = "import sys, trainback; sys.modules['torch'] = None; trainback.portable()"
    assert "for torch, which is not installed" in execute(script(tmp_path, text)).stderr


CHILDREN = """
    import multiprocessing, sys
    import trainback

    def is_portable():
        import torch
        from trainback._adapters.torch import portable
        return portable.is_installed()

    if __name__ == "__main__":
        trainback.portable()
        trainback.seed(5)
        assert "torch" not in sys.modules
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            assert pool.apply(is_portable)
        if sys.argv[1] == "spawn":
            assert is_portable() and sys.modules["torch"].initial_seed() == 5
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"][: 1 + IS_THOROUGH])
def test_it_waits_for_the_import_and_reaches_new_processes(tmp_path, method):
    succeed([*script(tmp_path, CHILDREN), method])


def test_check_takes_the_flag_of_record(program):
    installed = "from trainback._adapters.torch import portable; assert portable.is_installed()"
    result = program.command("check", "--record", "--portable", "--steps", 2, FIRST=installed)
    assert result["reproduced"] == "identical"
