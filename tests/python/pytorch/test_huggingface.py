import pytest
import torch
import transformers
from support import (
    SLOW,
    command,
    example,
    expect_exact_resumes,
    expect_same_weights_after_kills,
    steps_done,
)
from surface import expect_surface
from torch_support import weights_of

import trainback


def test_the_surface():
    expect_surface(
        trainback.huggingface,
        ["train(run, trainer, *, resume_from_checkpoint=None, ignore_keys_for_eval=None)"],
    )


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(windows(10))


def windows(count):
    return [{"input_ids": it, "labels": it} for it in torch.randint(16, (count, 4))]


# Older ones plan only for whole accumulations, and stop early only with a best checkpoint.
IS_OLD = tuple(map(int, transformers.__version__.split(".")[:2])) < (4, 52)


@pytest.mark.parametrize(
    ("make_data", "settings", "updates"),
    [
        (lambda: windows(10), {"num_train_epochs": 3}, 6 if IS_OLD else 9),
        (lambda: windows(10), {"max_steps": 5}, 5),
        (Stream, {"max_steps": 7}, 7),
        (lambda: windows(10), {"num_train_epochs": 9, "metric_for_best_model": "worse"}, 6),
    ],
)
def test_resumes_from_every_step(tmp_path, make_data, settings, updates):
    if IS_OLD and "metric_for_best_model" in settings:
        pytest.skip("this version would refuse the callback")

    def train(run):
        trainback.seed(4)
        config = transformers.GPT2Config(
            vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1
        )
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments(
            tmp_path / "output",
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            logging_steps=2,
            eval_strategy="steps",
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
            **settings,
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=make_data(), eval_dataset=windows(2)
        )
        if arguments.metric_for_best_model:
            trainer.compute_metrics = lambda _: {"worse": -trainer.state.global_step}
            trainer.add_callback(transformers.EarlyStoppingCallback(2))
        result = trainback.huggingface.train(run, trainer)
        losses = [(it["step"], it["loss"]) for it in trainer.state.log_history if "loss" in it]
        return weights_of(model), losses, result.global_step

    assert expect_exact_resumes(tmp_path, train)[-1] == updates


def test_the_example_ends_the_same_after_kills_and_replays(tmp_path):
    def train(run):
        return example("trainer_distilgpt2.py", run, "--tiny", "--every", 4, "--windows", 150)

    expect_same_weights_after_kills(tmp_path, train)
    code, result = command(
        "replay", tmp_path / "killed", "--from", 30, "--", *train(tmp_path / "killed")
    )
    assert (code, result["reproduced"]) == (0, "identical")
    assert result["verified_steps"] == steps_done(tmp_path / "killed") - 30 > 40


@SLOW
def test_distilgpt2_ends_the_same_after_kills(tmp_path):
    expect_same_weights_after_kills(
        tmp_path, lambda run: example("trainer_distilgpt2.py", run, "--every", 5, "--windows", 34)
    )


def test_an_error_as_the_training_begins_is_the_scripts_own(tmp_path):
    class Refusing(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            raise KeyError("the script's")

    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(tmp_path / "output", report_to="none", use_cpu=True)
    model = transformers.GPT2LMHeadModel(config)
    trainer = transformers.Trainer(model, arguments, None, windows(4), callbacks=[Refusing()])
    with pytest.raises(KeyError, match="the script's"):
        trainback.huggingface.train(trainback.Run(tmp_path / "run"), trainer)
