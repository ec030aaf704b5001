"""TRL's trainers keep buffers, sums and reference models that no checkpoint has."""

import copy

import datasets
import peft
import pytest
import tokenizers
import transformers
import trl
from torch_support import weights_of
from trainers import EVERY_SNAPSHOT, expect_exact_both_ways, record_transformers

import trainback

pytestmark = pytest.mark.filterwarnings("ignore")
LORA = {"r": 2, "lora_dropout": 0.1, "target_modules": ["q_proj"], "task_type": "CAUSAL_LM"}


def reward(completions, **_):
    return [float(sum(map(ord, text)) % 7) for text in completions]


def grpo(model, common, **settings):
    rows = datasets.Dataset.from_list([{"prompt": str(100 + it)} for it in range(8)])
    arguments = trl.GRPOConfig(num_generations=2, max_completion_length=3, **common | settings)
    return trl.GRPOTrainer, (model, reward), {"args": arguments, "train_dataset": rows}


def dpo(model, common, **settings):
    pairs = [{"prompt": str(it), "chosen": str(it * 7), "rejected": "99"} for it in range(10, 18)]
    rows = datasets.Dataset.from_list(pairs)
    arguments = trl.DPOConfig(**common | settings)
    return trl.DPOTrainer, (model, copy.deepcopy(model)), {"args": arguments, "train_dataset": rows}


def sft(model, common, adapter=None, callbacks=list, **settings):
    rows = datasets.Dataset.from_list([{"text": str(7**it)} for it in range(3, 15)])
    more = {"args": trl.SFTConfig(max_length=16, **common | settings), "callbacks": callbacks()}
    config = adapter() if adapter else peft.LoraConfig(**LORA)
    return trl.SFTTrainer, (model,), {"train_dataset": rows, "peft_config": config, **more}


class Allocate(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        model.base_model.update_and_allocate(state.global_step)


def adapted(config, **options):
    return {"adapter": lambda: config(task_type="CAUSAL_LM", **options)}


QUERIES = {"target_modules": ["q_proj", "v_proj"]}
CASES = {
    "grpo": (grpo, {"num_iterations": 2, "steps_per_generation": 2}),
    "dpo": (dpo, {"sync_ref_model": True, "ref_model_sync_steps": 2}),
    "sft": (sft, {"gradient_accumulation_steps": 2}),
}
SLOW_CASES = {
    "grpo, accumulated": (grpo, {"gradient_accumulation_steps": 2, "loss_type": "dr_grpo"}),
    "grpo, sequences": (grpo, {"num_iterations": 3, "importance_sampling_level": "sequence"}),
    "dpo, precomputed": (dpo, {"precompute_ref_log_probs": True, "loss_type": "ipo"}),
    "sft, packed": (sft, {"packing": True, "packing_strategy": "wrapped"}),
    "sft, noisy": (sft, {"neftune_noise_alpha": 5, "loss_type": "dft", "shuffle_dataset": True}),
    "dora": (sft, adapted(peft.LoraConfig, r=2, use_dora=True, **QUERIES)),
    "ia3": (sft, adapted(peft.IA3Config, feedforward_modules=[], **QUERIES)),
    "loha": (sft, adapted(peft.LoHaConfig, r=2, rank_dropout=0.2, module_dropout=0.2, **QUERIES)),
    "vera": (sft, adapted(peft.VeraConfig, r=2, save_projection=False, **QUERIES)),
    "adalora": (
        sft,
        adapted(peft.AdaLoraConfig, init_r=4, target_r=1, total_step=7, tfinal=1, **QUERIES)
        | {"callbacks": lambda: [Allocate()]},
    ),
}


@pytest.mark.parametrize("name", CASES | SLOW_CASES if EVERY_SNAPSHOT else CASES)
def test_the_weights_and_the_logs_are_the_unbroken_runs(tmp_path, name):
    make, settings = (CASES | SLOW_CASES)[name]

    def train(run):
        trainback.seed(1)
        letters = tokenizers.models.BPE({it: at for at, it in enumerate("_$0123456789")}, [])
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(letters), pad_token="_", eos_token="$"
        )
        sizes = {"vocab_size": 12, "hidden_size": 8, "intermediate_size": 8}
        config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
        common = {
            "output_dir": str(tmp_path / "output"),
            "max_steps": 7,
            "per_device_train_batch_size": 2,
            "learning_rate": 0.01,
            "logging_steps": 3,
            "save_strategy": "no",
            "report_to": "none",
            "use_cpu": True,
            "bf16": False,
            "disable_tqdm": True,
        }
        kind, given, more = make(transformers.LlamaForCausalLM(config), common, **settings)
        trainer = kind(*given, processing_class=tokenizer, **more)
        trainback.huggingface.train(run, trainer) if run else trainer.train()
        timed = ("time", "_per_second")
        logs = [
            {name: repr(it) for name, it in each.items() if not name.endswith(timed)}
            for each in trainer.state.log_history
        ]
        return weights_of(trainer.model), logs

    expect_exact_both_ways(tmp_path, record_transformers, train, [2, 5, 7])
