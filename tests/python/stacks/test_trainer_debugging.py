"""A poisoned row under TRL's SFTTrainer, and the export of a trainer's weights."""

import pytest
import safetensors.torch
import torch
from support import SLOW
from warm import Warm, warm_python

import trainback

MODEL = """
    import os, sys, datasets, peft, tokenizers, torch, transformers, trl

    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    lora = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True)
"""
SCRIPT = """
    model.transformer.wte.weight = torch.nn.Parameter(model.transformer.wte.weight.detach().clone())
    model.transformer.wte.weight.data[31] = torch.nan

    def rows(shards):
        for number in (10 * shard + it for shard in shards for it in range(10)):
            assert not os.environ.get("NO_DATA") or not torch.utils.data.get_worker_info()
            ids = [1 + number % 30] * (3 + number % 4)
            yield {"input_ids": [*ids, int(os.environ["POISON"])] if number == 27 else ids}

    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": [0, 1, 2, 3]})
    words = tokenizers.models.WordLevel({str(it): it for it in range(32)}, "0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="0", pad_token="0"
    )
    arguments = trl.SFTConfig(
        "out", max_steps=10, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        dataloader_num_workers=2, use_cpu=True, bf16=False, report_to="none", save_strategy="no",
        disable_tqdm=True, gradient_checkpointing=False,
    )

    class Telling(transformers.TrainerCallback):
        def on_step_begin(self, args, *_, **__):
            print("pushes", args.push_to_hub, file=sys.stderr)

    trainer = trl.SFTTrainer(
        model, arguments, train_dataset=stream.shuffle(seed=1, buffer_size=8),
        processing_class=tokenizer, peft_config=lora, callbacks=[Telling()],
    )
    trainer.args.push_to_hub = True  # Only now, and with nothing saved, so no Hub is asked.
    trainer.train()
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    modules = "trl.trainer.sft_trainer", "bitsandbytes", "transformers.models.gpt2.modeling_gpt2"
    with warm_python(tmp_path_factory.mktemp("warm"), *modules) as found:
        yield found


@pytest.mark.parametrize(
    ("poison", "kind"), [(999, "exception"), pytest.param(31, "nonfinite", marks=SLOW)]
)
def test_a_poisoned_row_of_a_stream_is_named_and_bundled(python, tmp_path, poison, kind):
    program = Warm(python, tmp_path, MODEL + SCRIPT)
    program.train(True, POISON=poison)
    assert "pushes True" in program.err
    made = program.command("bundle", "run", "-o", "failure.tbk", "--minimize", POISON=poison)
    failure = made["failure"]
    assert (failure["kind"], len(failure["records"])) == (kind, 1)
    if kind == "nonfinite":
        assert program.command("explain", "run", POISON=poison)["failure"] == failure
    result = program.command("replay", "failure.tbk", POISON=1, NO_DATA=1)
    assert (result["reproduced"], result["failure"]["records"]) == ("identical", failure["records"])
    assert "pushes False" in program.err and "pushes True" not in program.err


def built(wraps):
    names = {}
    exec(MODEL.replace("\n    ", "\n"), names)
    model = names["model"].to(torch.bfloat16)
    return names["peft"].get_peft_model(model, names["lora"]) if wraps else model


@pytest.mark.parametrize("wraps", [False, True])
def test_the_model_loads_its_exported_weights(tmp_path, wraps):
    model, program = built(wraps), Warm("", tmp_path, "")
    with trainback.Run(tmp_path / "run") as run:
        run.track(model=torch.compile(model, backend="eager"))
        for _ in run.steps(range(1)):
            for weight in model.parameters():
                weight.data += 1
    for options, load in (
        ([], lambda it, file: it.load_state_dict(safetensors.torch.load_file(file))),
        (["--tied-once"], safetensors.torch.load_model),
    ):
        program.execute("trainback", "export", "run", "-o", "weights", *options)
        load(fresh := built(wraps), tmp_path / "weights")
        torch.testing.assert_close(fresh.state_dict(), model.state_dict(), rtol=0, atol=0)
