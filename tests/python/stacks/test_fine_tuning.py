"""An unchanged script: distilgpt2 with LoRA under SFTTrainer, on a shuffled stream with workers."""

import json
import signal

from support import SLOW, command, execute, script

import trainback

pytestmark = SLOW

SCRIPT = """
    import hashlib, json, os, signal
    import datasets, peft, transformers, trl

    class Kill(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if str(state.global_step) == os.environ.get("KILL_AT"):
                os.kill(os.getpid(), signal.SIGKILL)

    def rows_of(files):
        for name in files:
            yield from map(json.loads, open(name))

    transformers.set_seed(1)
    files = [f"data/{it}.jsonl" for it in range(4)]
    features = datasets.Features({"input_ids": datasets.List(datasets.Value("int64"))})
    rows = datasets.IterableDataset.from_generator(rows_of, features, {"files": files})
    rows = rows.shuffle(seed=3, buffer_size=16, max_buffer_input_shards=1)  # Else a worker is idle.
    arguments = trl.SFTConfig(
        "output", max_steps=24, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        dataloader_num_workers=2, learning_rate=1e-3, logging_steps=5, save_strategy="no",
        report_to="none", use_cpu=True, bf16=False, disable_tqdm=True,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = trl.SFTTrainer(
        "distilbert/distilgpt2", arguments, train_dataset=rows, callbacks=[Kill()],
        peft_config=peft.LoraConfig(r=4, lora_dropout=0.1, task_type="CAUSAL_LM"),
    )
    loss = trainer.train().training_loss
    weights = b"".join(it.detach().numpy().tobytes() for it in trainer.model.parameters())
    print(hashlib.sha256(weights).hexdigest(), loss)
"""


def prepare(folder, poisoned=None):
    (folder / "data").mkdir()
    for shard in range(4):
        rows = [[100 + at * 7 + it for it in range(5 + at % 4)] for at in range(shard, 80, 4)]
        rows = [[999_999, *it] if it[0] == poisoned else it for it in rows]
        lines = (json.dumps({"input_ids": it}) + "\n" for it in rows)
        (folder / "data" / f"{shard}.jsonl").write_text("".join(lines))
    words = script(folder, SCRIPT)
    return words, ["trainback", "record", "--out", "run", "--every", 4, "--", *words]


def test_three_kills_end_on_the_unbroken_bits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, recorded = prepare(tmp_path)
    plain = execute(words)
    assert plain.returncode == 0 and "Too many dataloader workers" not in plain.stderr, plain.stderr
    for step in (7, 14, 23):
        killed = execute(recorded, {"KILL_AT": step})
        assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL), killed.stderr
    last = execute(recorded)
    assert "goes on from step" in last.stderr
    assert last.stdout.splitlines()[-1] == plain.stdout.splitlines()[-1], last.stderr


def test_a_poisoned_row_is_named_and_its_bundle_needs_no_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, recorded = prepare(tmp_path, poisoned=100 + 50 * 7)
    assert "IndexError" in execute(recorded).stderr
    assert command("bundle", "run", "-o", "a.tbk", "--minimize", "--", *words)[0] == 0
    (record,) = trainback.open("a.tbk").failure.records
    assert record in trainback.open("run").failure.records
    for shard in (tmp_path / "data").iterdir():  # SFTTrainer's constructor looks at one row.
        shard.write_text('{"input_ids": [1, 2]}')
    _, result = command("replay", "a.tbk", "--", *words)
    assert result["reproduced"] == "identical"
    assert result["failure"]["message"].startswith("IndexError")
