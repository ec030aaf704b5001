"""The Trainer on a shuffled streaming dataset, given a Run and under record."""

import pytest
import recorded

import trainback

SCRIPT = """
    import datasets, transformers, trainback
    table = datasets.Dataset.from_dict({{"row": list(range(22))}})
    def tokens(row):
        ids = [99 if row["row"] == {poisoned} else (row["row"] * it + 1) % 23 for it in (1, 2, 3)]
        return {{"input_ids": ids, "labels": [row["row"]] * 3}}
    stream = table.to_iterable_dataset(num_shards=4).shuffle(seed=1, buffer_size=6)
    stream = stream.map(tokens, remove_columns=["row"])
    class Ticking(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            tick()
    sizes = dict(vocab_size=23, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    arguments = transformers.TrainingArguments(
        "out", max_steps=13, per_device_train_batch_size=3, gradient_accumulation_steps=2,
        dataloader_num_workers={workers}, save_strategy="no", report_to="none", use_cpu=True,
        disable_tqdm=True, log_level="error", **{options},
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=stream, callbacks=[Ticking()])
    trainer.remove_callback(transformers.PrinterCallback)
    if "asked" in sys.argv:
        trainback.huggingface.train(trainback.Run(sys.argv[2], every=2), trainer)
    else:
        trainer.train()
    show(model)
"""


def script(workers, poisoned=-1, **options):
    return SCRIPT.format(workers=workers, poisoned=poisoned, options=options)


CASES = [
    (0, {}),
    (2, {}),
    (2, {"dataloader_persistent_workers": True}),
    (2, {"accelerator_config": {"dispatch_batches": False}}),
]


@pytest.mark.parametrize(("workers", "options"), CASES)
def test_under_record(tmp_path, workers, options):
    recorded.expect_exact(tmp_path, script(workers, **options), kills=(4, 6), every=2)


@pytest.mark.parametrize(("workers", "options"), CASES)
def test_given_a_run(tmp_path, workers, options):
    recorded.write(tmp_path, script(workers, **options))
    expected = recorded.plain(tmp_path, "asked", "whole").result
    for kill in (4, 6):
        assert recorded.plain(tmp_path, "asked", "parts", KILL_AT=kill).code == -9
    last = recorded.plain(tmp_path, "asked", "parts")
    assert last.result == expected and last.ticks < 13


def test_a_failure_holds_the_poisoned_rows_place(tmp_path):
    recorded.write(tmp_path, script(2, poisoned=17))
    assert "IndexError" in recorded.record(tmp_path).err
    failure = trainback.open(tmp_path / "run").failure
    assert [(it.file, it.index) for it in failure.records] == [
        ("stream", 6 * failure.step + it) for it in range(6)
    ]
