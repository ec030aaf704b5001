"""LoRA on a frozen base, with the layers and optimizers of bitsandbytes."""

import bitsandbytes
import peft
import pytest
import torch
from recorded import expect_exact
from support import cut_back, expect_exact_resumes
from torch import nn

import trainback

BASES = {
    "plain": nn.Linear,
    "nf4": lambda *sizes: bitsandbytes.nn.Linear4bit(*sizes, quant_type="nf4").to("cpu"),
    "fp4": lambda *sizes: bitsandbytes.nn.Linear4bit(*sizes, compress_statistics=False).to("cpu"),
    "int8": lambda *sizes: bitsandbytes.nn.Linear8bitLt(*sizes, has_fp16_weights=False).to("cpu"),
}


def bits_of(model):
    return [it.detach().clone().numpy().tobytes() for it in model.state_dict().values()]


def with_lora(base, width=64):
    model = nn.Sequential(BASES[base](width, width), nn.Linear(width, 1))
    model.is_loaded_in_4bit, model.is_loaded_in_8bit = base in ("nf4", "fp4"), base == "int8"
    config = peft.LoraConfig(r=64 if width == 64 else 2, target_modules=["0"], lora_dropout=0.1)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize(
    ("base", "optimizer_name"), [("nf4", "AdamW8bit"), ("fp4", "Lion8bit"), ("int8", "PagedAdamW")]
)
def test_a_restart_brings_back_the_base_that_the_run_had(tmp_path, base, optimizer_name):
    seeds = iter(range(9))

    def train(run):
        trainback.seed(next(seeds))
        model = with_lora(base)
        model(torch.ones(1, 64))  # An 8-bit layer moves its scales elsewhere now.
        trained = [it for it in model.parameters() if it.requires_grad]
        optimizer = getattr(bitsandbytes.optim, optimizer_name)(trained, 0.01)
        run.track(model=model, optimizer=optimizer)
        for _ in run.steps(range(4)):
            loss = model(torch.randn(2, 64)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(loss=loss)
        slots = optimizer.state[trained[0]]
        assert (slots["state1"].dtype == torch.uint8) == ("8bit" in optimizer_name)
        return bits_of(model)

    expect_exact_resumes(tmp_path, train, steps=[0, 2])


def test_another_quantization_is_refused(tmp_path):
    with trainback.Run(tmp_path) as run:
        run.track(model=BASES["nf4"](64, 64))
        list(run.steps([0]))
    with pytest.raises(trainback.Error, match="quantized otherwise"):
        trainback.Run(tmp_path).track(model=bitsandbytes.nn.Linear4bit(64, 64).to("cpu"))


def test_a_layer_that_is_packed_for_the_cpu_is_saved_and_restored_as_it_is(tmp_path):
    def parts_of(layer):
        scales = layer.weight.quant_state
        return layer.weight.tolist(), scales.absmax.tolist(), scales.packing_format_for_cpu

    layer, other = BASES["nf4"](64, 64), BASES["nf4"](64, 64)
    pack = bitsandbytes.functional._convert_weight_packed_for_cpu
    layer.weight.data, _ = pack(layer.weight.data, layer.weight.quant_state)
    before = parts_of(layer)
    with trainback.Run(tmp_path) as run:
        run.track(model=layer)
        list(run.steps([0]))
    trainback.Run(tmp_path).track(model=other)
    assert parts_of(layer) == parts_of(other) == before


@pytest.mark.parametrize("base", ["plain", "nf4"])
def test_a_frozen_base_is_stored_once_and_a_write_to_it_is_not_missed(tmp_path, base):
    model = with_lora(base, width=1024)
    frozen = model.base_model.model[0].base_layer.weight
    optimizer = torch.optim.SGD([it for it in model.parameters() if it.requires_grad], 0.01)
    with trainback.Run(tmp_path / "run", every=1) as run:
        run.track(model=model, optimizer=optimizer)
        for step in run.steps(range(8)):
            model(torch.randn(2, 1024)).mean().backward()
            optimizer.step()
            if step == 7:
                frozen.data[-1] += 1
    early = cut_back(tmp_path / "run", 7, tmp_path / "early")
    stored = sum(it.stat().st_size for it in early.rglob("*") if it.is_file())
    assert stored < 3 * frozen.nbytes
    saved = trainback.open(tmp_path / "run").tensors()["model/base_model.model.0.base_layer.weight"]
    assert saved.tolist() == frozen.tolist()


QUANTIZED = """
import bitsandbytes as bnb
model = nn.Sequential(
    bnb.nn.Linear4bit(64, 64, quant_type="nf4").to("cpu").requires_grad_(False),
    nn.Linear(64, 64),
    bnb.nn.Linear8bitLt(64, 8, has_fp16_weights=False).to("cpu").requires_grad_(False),
)
optimizer = bnb.optim.Adam8bit(model[1].parameters(), 0.01)
for step in range(12):
    optimizer.zero_grad()
    model(torch.randn(2, 64)).square().mean().backward()
    optimizer.step()
    tick()
show(model)
"""


def test_record_resumes_quantized_layers_and_an_8_bit_optimizer(tmp_path):
    expect_exact(tmp_path, QUANTIZED, kills=(9,))
