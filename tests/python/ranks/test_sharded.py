"""FSDP2, tensor parallelism and ZeRO, with gloo on the loopback interface."""

import json
import shutil
import sys
import textwrap
from itertools import product
from pathlib import Path

import pytest
import safetensors.numpy
from support import SLOW, command, execute, succeed
from sweeps import cases

import trainback

HERE = Path(__file__).parent


class Jobs:
    def __init__(self, python, folder):
        self.folder = folder
        self.words = python, HERE / "sharded_job.py", folder

    def run(self, ranks, job, code=0):
        done = execute(self.words, {"JOB": textwrap.dedent(job), "RANKS": ranks})
        assert done.returncode == code, done.stderr
        return done.stderr

    def command(self, ranks, job, *words):
        program = "--allow-writes", "--", *self.words
        return command(*words, *program, variables={"JOB": job, "RANKS": ranks})


@pytest.fixture
def jobs(python, tmp_path):
    return Jobs(python, tmp_path)


@pytest.fixture(scope="module")
def of_three(python, tmp_path_factory):
    """FSDP2 on three ranks, with a snapshot at each second step of its eight."""
    folder = tmp_path_factory.mktemp("three")
    Jobs(python, folder).run(3, "expect_stored('run', None, train('run', every=2)[1])")
    return folder


@pytest.fixture
def run(of_three, tmp_path):
    shutil.copytree(of_three, tmp_path, dirs_exist_ok=True)
    return tmp_path / "run"


def test_a_killed_rank_of_three_ends_on_the_unbroken_bits(jobs, run):
    kill = "if (run.step, rank) == (5, 1): os.kill(os.getpid(), signal.SIGKILL)"
    jobs.run(3, f"train('killed', every=2, do={kill!r})", code=1)
    assert "verified" in jobs.run(3, "train('killed', every=2)")
    killed, unbroken = trainback.open(jobs.folder / "killed"), trainback.open(run)
    assert (killed.digest(), killed.journal()) == (unbroken.digest(), unbroken.journal())
    assert unbroken.tensors()["model/embed.weight"].shape == (7, 5)
    assert not [it for it in unbroken.tensors() if "@slice" in it]
    parts = sorted(it.suffix for it in (run / "snapshots").glob("000000000004.tbs.*"))
    assert parts == [".0", ".1", ".2"]


def test_two_ranks_and_one_process_go_on_from_three(jobs, run):
    said = jobs.run(
        2,
        """
        expect_same_values("run", 2, "two")
        assert train(copy_of("two", 5, "again"))[1] == train("two")[1]
        expect_same_values("run", 2, "tp", way="tp")
        expect_same_values("run", 2, "zero", way="zero", on_change="accept")
        expect_same_values("zero", 5, "back", on_change="accept")
        """,
    )
    assert "was 3 and is now 2: no sample is repeated or lost" in said
    jobs.run(1, "for it in ('plain', 'fsdp'): expect_same_values('run', 2, it, way=it)")
    steps = [json.loads(it) for it in (jobs.folder / "run.samples").read_text().splitlines()]
    steps = [it for it in steps if it[0] < 2]
    steps += map(json.loads, (jobs.folder / "two.samples").read_text().splitlines())
    for epoch in (0, 1):
        samples = [index for step, _, batch in steps if step // 4 == epoch for index in batch]
        assert sorted(samples) == list(range(24))


def test_three_ranks_resume_in_the_middle_of_an_accumulation_and_with_zero(jobs):
    job = """
        expect_exact_resumes("accumulating", (5,), accumulates=True)
        expect_exact_resumes("zero", (3,), way="zero")
    """
    jobs.run(3, job)
    jobs.run(2, "expect_same_values('zero', 3, 'two', way='zero')")


def test_four_ranks_in_two_dimensions(jobs):
    jobs.run(4, "expect_exact_resumes('2d', (5,), way='2d', width=10)")
    jobs.run(2, "expect_same_values('2d', 5, 'two', way='2d', width=10)")


@SLOW
def test_more_layouts_and_optimizers(jobs):
    job = """
        expect_exact_resumes("accumulating", (0, 1), accumulates=True)
        expect_exact_resumes("mixed", (2,), way="mixed", accumulates=True)
        expect_exact_resumes("factored", (3,), optimizer_class=torch.optim.RMSprop)
        expect_exact_resumes("zero", (0,), way="zero")
    """
    jobs.run(3, job)
    job = """
        expect_exact_resumes("2d", (3, 4), way="2d", accumulates=True)
        expect_exact_resumes("hsdp", (1, 2), way="hsdp", accumulates=True)
        expect_exact_resumes("tp", (3,), way="tp")
    """
    jobs.run(4, job)
    jobs.run(3, "expect_same_values('2d', 3, 'three')")


def test_the_commands_on_a_sliced_run(jobs, run):
    job = "train('run', every=2)"
    code, result = jobs.command(3, job, "replay", run, "--from", 0, "--watch", "model/up.weight")
    assert (code, result["reproduced"], result["verified_steps"]) == (0, "identical", 8)
    assert result["digest"] == trainback.open(run).digest()
    bundle, fork = jobs.folder / "a.tbk", jobs.folder / "fork"
    assert jobs.command(3, job, "bundle", run, "-o", bundle, "--from", 3)[0] == 0
    code, result = jobs.command(3, job, "replay", bundle)
    assert (code, result["reproduced"], result["digest"]) == (
        0,
        "identical",
        trainback.open(run).digest(),
    )
    assert jobs.command(3, job, "fork", run, "--at", 3, "--out", fork)[0] == 0
    assert trainback.open(fork).digest() == trainback.open(bundle).digest()
    jobs.run(3, "train('fork', every=2)")
    assert trainback.open(fork).digest() == trainback.open(run).digest()


@SLOW
def test_check_finds_nothing_in_a_sharded_script(jobs):
    assert jobs.command(3, "train('run', every=2)", "check")[0] == 0


def test_one_process_without_torch_reads_diffs_and_exports_whole_arrays(jobs, run):
    reader = f"""if True:
        import sys; sys.modules["torch"] = None
        import trainback
        print(trainback.open({str(run)!r}).tensors(4)["model/up.weight"].tobytes().hex())
    """
    weight = bytes.fromhex(succeed([sys.executable, "-c", reader]))
    assert command("export", run, "--step", 4, "-o", jobs.folder / "w.safetensors")[0] == 0
    exported = safetensors.numpy.load_file(jobs.folder / "w.safetensors")
    assert (exported["up.weight"].shape, exported["up.weight"].tobytes()) == ((12, 7), weight)
    assert exported["tied.weight"].shape == (1, 7)
    differences = command("diff", *(run / f"snapshots/00000000000{it}.tbs" for it in (2, 4)))[1]
    assert "model/up.weight" in json.dumps(differences)
    assert command("bundle", run, "-o", jobs.folder / "a.tbk", "--from", 4)[0] == 0
    assert trainback.open(jobs.folder / "a.tbk").digest() == trainback.open(run).digest(4)
    assert trainback.open(jobs.folder / "a.tbk").tensors()["model/up.weight"].tobytes() == weight


def test_a_digest_does_not_depend_on_the_layout(jobs):
    job = """
        for way in ("fsdp", "2d", "hsdp", "tp"):
            trainback.seed(0)
            model = lay_out(Net(12), way)[0]
            with trainback.Run(folder / way) as run:
                run.track(model=model)
                list(run.steps(range(0)))
    """
    jobs.run(4, job)
    ways = ("fsdp", "2d", "hsdp", "tp")
    assert len({trainback.open(jobs.folder / it).digest(0) for it in ways}) == 1
    assert [len([*(jobs.folder / it).glob("snapshots/*")]) for it in ways] == [5, 5, 3, 5]


def test_recording_makes_no_collective_on_the_scripts_tensors(jobs):
    job = """
        from torch.utils._python_dispatch import TorchDispatchMode

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args, kwargs=None):
                if DTensor in types:
                    return NotImplemented  # It comes back here with what it does for that.
                seen.add(operator.namespace)
                return operator(*args, **kwargs or {})

        seen, model = set(), lay_out(Net(12), "fsdp")[0]
        weight = model.up.weight
        with Operators(), trainback.Run(folder / "run", every=1) as run:
            run.track(model=model)
            list(run.steps(range(3)))
        assert seen == {"aten"}, seen
        with Operators():
            weight[1].tolist
        assert seen != {"aten"}
    """
    jobs.run(2, job)


def test_a_damaged_or_missing_slice_is_named_and_passed_over(jobs, run):
    unbroken = trainback.open(run).digest()
    damaged = run / "snapshots/000000000008.tbs.2"
    damaged.write_bytes(damaged.read_bytes()[:20] + b"?" + damaged.read_bytes()[21:])
    (run / "snapshots/000000000006.tbs.1").unlink()
    code, result = command("verify", run)
    said = jobs.run(3, "train('run', every=2)")
    for text in (json.dumps(result), said):
        assert "000000000008.tbs.2 is damaged in average/weights/0[6:7, 0:5]" in text
        assert "its part 000000000006.tbs.1, with the slices of rank 1, is missing" in text
    assert (code, command("verify", run)[0]) == (1, 0)
    assert "goes on from step 4" in said
    assert trainback.open(run).digest() == unbroken


@pytest.mark.parametrize(
    ("victim", "moment"),
    cases(product(range(3), ("before", "within", "after")), (2, "within"), (0, "after")),
)
def test_a_kill_during_a_save_leaves_the_snapshot_before_whole(jobs, run, victim, moment):
    job = f"""
        import resource
        write = trainback._core.Slices.write

        def fatal(slices, order, its_rank):
            if (order.arguments()[1], its_rank) != (4, {victim}):
                return write(slices, order, its_rank)
            if {moment!r} == "within":  # The system ends the process at that byte of a file.
                resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))
            if {moment!r} != "before":
                write(slices, order, its_rank)
            os.kill(os.getpid(), signal.SIGKILL)

        trainback._core.Slices.write = fatal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        train("killed", every=2, keep=1)
    """
    jobs.run(3, job, code=1)
    killed = jobs.folder / "killed"
    assert (trainback.open(killed).snapshots, command("verify", killed)[0]) == ([0, 2], 0)
    jobs.run(3, "train('killed', every=2, keep=1)")
    assert trainback.open(killed).digest() == trainback.open(run).digest()
    assert {it.name[:12] for it in killed.glob("snapshots/*")} == {f"{it:012}" for it in (0, 8)}


def test_ranks_that_cannot_see_the_folder_go_through_rank_0(jobs, run):
    # Each rank has a working folder of its own, and the same path leads each into its own.
    job = """
        (folder / f"disk{rank}").mkdir(exist_ok=True)
        os.chdir(folder / f"disk{rank}")
        folder = Path("/proc/self/cwd")
        train("run", every=2, until=5)
        train("run", every=2)
    """
    jobs.run(3, job)
    assert trainback.open(jobs.folder / "disk0/run").digest() == trainback.open(run).digest()
    assert not (jobs.folder / "disk1/run").exists()


def test_epochs_a_break_a_restore_and_copies_that_differ(jobs):
    job = """
        from torch.distributed.tensor import Partial, Replicate, Shard

        def run_epochs(name, epochs, stop_at=None):
            trainback.seed(0)
            mesh = mesh_of(all=size)
            model = fully_shard(nn.Linear(3, 5), mesh=mesh)
            kinds = Replicate(), Partial()
            own = [DTensor.from_local(torch.zeros(2), mesh, [it]) for it in kinds]
            part = torch.ones(2, 2 - rank).to(torch.float8_e5m2)
            odd = DTensor.from_local(part, mesh, [Shard(1)], shape=(2, 3), stride=(3, 1))
            with trainback.Run(folder / name) as run:
                run.track(model=model, own=own, odd=odd)
                for _ in run.epochs(epochs):
                    for _ in run.steps(range(3)):
                        if run.step == stop_at:
                            break
                        model(torch.randn(2, 3)).sum().backward()
                        for it in own:
                            it.to_local().add_(rank + run.step)
                        odd.to_local().copy_(odd.to_local().float() * 2)
                    if stop_at:
                        break
                    model.weight.detach().mul_(0.5)
            dist.barrier()
            parts = model.weight, model.weight.grad, *own, odd
            return run, lambda: [it.to_local().float().tolist() for it in parts]

        run, values = run_epochs("whole", 3)
        unbroken = values()
        run_epochs("parts", 2, stop_at=2)
        run_epochs("parts", 2)
        assert run_epochs("parts", 3)[1]() == unbroken
        assert run_epochs("parts", 3)[1]() == unbroken
        run.restore(3)
        assert values()[2] == [3.0 * rank + 3] * 2
    """
    jobs.run(2, job)


def test_ddp_ranks_share_the_writing_and_keep_their_own_large_entries(jobs):
    job = """
        def run_to(name, until):
            table, own = torch.arange(3e6).repeat(6, 1), torch.full([300_000], float(rank))
            with trainback.Run(folder / name, every=2) as run:
                run.track(rows=list(table), own=own)
                for _ in run.steps(range(4), until=until):
                    table[run.step, :9] += 1
                    own += 1
            dist.barrier()
            return table[:, :9].tolist(), own[0].item()
        run_to("parts", 3)
        assert run_to("parts", None) == run_to("whole", None)
    """
    jobs.run(2, job)
    run = jobs.folder / "whole"
    first, second = (it.stat().st_size for it in sorted(run.glob("snapshots/000000000000.tbs*")))
    assert 0.8 < first / second < 1.25
    assert sum(it.stat().st_size for it in run.glob("snapshots/000000000002.tbs*")) < first / 2
    stored = trainback.open(run).tensors()
    assert (stored["@ranks/1/own"][0], stored["own"][0], stored["rows/3"][1]) == (5, 4, 2)
    assert trainback.open(jobs.folder / "parts").digest() == trainback.open(run).digest()
    job = textwrap.dedent(job).partition('run_to("parts", 3)')[0] + "run_to('whole', None)"
    assert jobs.command(2, job, "replay", run, "--from", 0)[1]["reproduced"] == "identical"


def test_what_is_not_supported_is_refused_by_name(jobs):
    job = """
        import types
        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.pipelining import PipelineStage

        def start(**tracked):
            with trainback.Run(folder / "run") as run:
                run.track(**tracked)
                list(run.steps(range(1)))

        sys.modules["deepspeed"] = deepspeed = types.ModuleType("deepspeed")
        deepspeed.DeepSpeedEngine = type("DeepSpeedEngine", (nn.Module,), {})
        with raises("does not support DeepSpeed"):
            start(model=deepspeed.DeepSpeedEngine())
        del sys.modules["deepspeed"]
        with raises("overlap_with_ddp=True"):
            weights = nn.Linear(2, 2).parameters()
            zero = ZeroRedundancyOptimizer(weights, torch.optim.SGD, overlap_with_ddp=True, lr=1)
            start(optimizer=zero)
        replica = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        with replica.join(), raises("does not support DistributedDataParallel's join"):
            start(model=replica)
        del replica
        stage = PipelineStage(layer := nn.Linear(2, 2), rank, size, torch.device("cpu"))
        with raises("does not support pipeline parallelism"):
            start(model=layer)
        with raises("does not support FSDP1"):
            start(model=FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu")))
    """
    jobs.run(2, job)
    assert not (jobs.folder / "run").exists()
