"""The Hugging Face Trainer's options, its subclasses' and callbacks' state, and its checkpoints."""

import copy
import shutil

import pytest
import torch
import transformers
from support import cut_back
from torch_support import weights_of
from trainers import expect_exact_both_ways, record_transformers

import trainback

pytestmark = pytest.mark.filterwarnings("ignore")


def rows(count):
    return [{"input_ids": it, "labels": it} for it in torch.arange(count * 4).view(-1, 4) * 7 % 16]


class Stream(torch.utils.data.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(rows(12 + self.epoch)[self.epoch :])


class Distilling(transformers.Trainer):
    """It keeps a model, a buffer and a count, none of which a checkpoint has."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.teacher, self.queue, self.calls = copy.deepcopy(self.model).eval(), [], 0

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        for old, new in zip(self.teacher.parameters(), model.parameters(), strict=True):
            old.data.lerp_(new.data, 0.5)
        self.queue = [*self.queue[-2:], self.teacher(**inputs).logits.detach().mean()]
        self.calls += 1
        loss = outputs.loss + (outputs.logits.mean() - sum(self.queue)) ** 2 * self.calls
        return (loss, outputs) if return_outputs else loss


class Thaw(transformers.TrainerCallback):
    def __init__(self):
        self.epochs = 0

    def on_epoch_end(self, *_, model, **__):
        self.epochs += 1
        model.transformer.drop.p = self.epochs / 10
        model.transformer.wpe.requires_grad_(self.epochs % 2 == 0)


def training(folder, kind=transformers.Trainer, data=None, callback=None, start=None, **settings):
    usual = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.01,
        "logging_steps": 2,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": True,
        "disable_tqdm": True,
    }

    def train(run):
        trainback.seed(4)
        sizes = {"vocab_size": 16, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 1}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
        trainer = kind(
            model,
            transformers.TrainingArguments(str(folder / "output"), **usual | settings),
            train_dataset=data() if data else rows(10),
            eval_dataset=rows(2),
            callbacks=callback and [callback()],
        )
        if run:
            result = trainback.huggingface.train(run, trainer, resume_from_checkpoint=start)
        else:
            result = trainer.train(start)
        timed = ("runtime", "_per_second")
        logs = [
            {name: it for name, it in each.items() if not name.endswith(timed)}
            for each in trainer.state.log_history
        ]
        return weights_of(model), logs, result.training_loss

    return train


OPTIONS = {
    "plain": {},
    "subclass": {"kind": Distilling},
    "callback": {"callback": Thaw, "logging_strategy": "epoch"},
    "stream": {"data": Stream, "max_steps": 8},
    "evaluation": {"eval_strategy": "epoch", "eval_on_start": True, "neftune_noise_alpha": 5},
    "adafactor": {
        "optim": "adafactor",
        "label_smoothing_factor": 0.1,
        "dataloader_drop_last": True,
    },
    "plateau": {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0, "mode": "max"},
        "eval_strategy": "steps",
        "bf16": True,
    },
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_weights_and_the_logs_are_the_unbroken_runs(tmp_path, name):
    train = training(tmp_path, **OPTIONS[name])
    expect_exact_both_ways(tmp_path, record_transformers, train, [3, 5, -1])


@pytest.mark.parametrize(
    ("saved_at", "settings"),
    [(3, {}), (4, {"max_steps": 9}), (2, {"data": Stream, "max_steps": 7})],
)
def test_a_run_begins_from_a_checkpoint_that_a_restart_does_not_need(
    tmp_path, monkeypatch, saved_at, settings
):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # transformers 4.46 needs it.
    training(tmp_path, save_strategy="steps", save_steps=saved_at, **settings)(None)
    checkpoint = tmp_path / "output" / f"checkpoint-{saved_at}"
    train = training(tmp_path, start=str(checkpoint), **settings)
    expect_exact_both_ways(tmp_path, record_transformers, train, [0, 1, 3])
    expected = train(trainback.Run(tmp_path / "a", every=1))
    assert trainback.open(tmp_path / "a").tensors(0)["trainer/global_step"] == saved_at
    shutil.rmtree(checkpoint)
    assert train(trainback.Run(cut_back(tmp_path / "a", 0, tmp_path / "b"))) == expected


def test_a_finished_run_that_is_given_more_steps_logs_what_the_longer_run_does(tmp_path):
    short, long = (training(tmp_path, max_steps=it, lr_scheduler_type="constant") for it in (5, 8))
    short(trainback.Run(tmp_path / "a"))
    assert long(trainback.Run(tmp_path / "a")) == long(trainback.Run(tmp_path / "b"))


def test_more_steps_stop_where_the_end_has_loaded_the_best_weights(tmp_path):
    best = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 2}
    best |= {"load_best_model_at_end": True, "lr_scheduler_type": "constant"}
    finished = training(tmp_path, max_steps=3, **best)
    assert finished(trainback.Run(tmp_path / "a")) == finished(trainback.Run(tmp_path / "a"))
    with pytest.raises(trainback.Error, match="has put the best weights in place"):
        training(tmp_path, max_steps=6, **best)(trainback.Run(tmp_path / "a"))


def test_an_older_version_is_refused_by_name(tmp_path, monkeypatch):
    from trainback._adapters.transformers import trainer

    monkeypatch.setattr(trainer.transformers, "__version__", "4.45.2")
    with pytest.raises(trainback.Error, match=r"needs transformers 4.46.2 or later, not 4.45.2"):
        training(tmp_path)(trainback.Run(tmp_path / "a"))
