"""From exported weights and batches, the engine agrees with PyTorch to float32 rounding.

PyTorch runs in float64, so the whole difference is the engine's own rounding.
"""

import json
import math
import os
import subprocess
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F

TRAINBACK = os.environ.get("TRAINBACK", "trainback")
TOLERANCE = 3e-6  # Of a tensor's norm.

# A window of bytes is the input. Scaled to [0, 1], the window after it is a target for any loss.
RUN_FILE = """
seed = 5
steps = 10
shards = {shards}
optimizer = {optimizer}
[data]
format = "tokens"
files = "bytes"
dtype = "uint8"
window = {window}
pipeline = [{stages} {{ op = "shuffle", buffer = 20 }}, {{ op = "batch", size = 7 }}]
[model]
input = "tokens"
target = "next"
loss = "{loss}"
layers = [{layers}]
"""


def trainback(*words):
    done = subprocess.run([TRAINBACK, *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Run:
    def __init__(self, folder, layers, shape, loss, optimizer, shards=1, options=()):
        self.folder, self.loss, self.shards = folder, loss, shards
        window = math.prod(shape)
        stages = ""
        if loss != "cross_entropy":
            stages = f"""{{ op = "reshape", field = "tokens", shape = {list(shape)} }},
                {{ op = "rescale", field = "tokens", divide = 5 }},
                {{ op = "rescale", field = "next", divide = 10 }},"""
        np.random.default_rng(0).integers(11, size=40 * window, dtype=np.uint8).tofile(
            folder / "bytes"
        )
        (folder / "run.toml").write_text(RUN_FILE.format(**locals()))
        trainback("train", folder / "run.toml", "--out", folder / "run", *options)

    def export(self, step, *options):
        path = self.folder / "state.safetensors"
        trainback("export", self.folder / "run", "--step", step, "-o", path, *options)
        return {name: tensor.clone() for name, tensor in load_file(path).items()}

    def forward(self, model, tensors):
        x, target = tensors["batch.tokens"], tensors["batch.next"]
        x = x.long() if self.loss == "cross_entropy" else x.double()
        cuts = [len(x) * shard // self.shards for shard in range(1, self.shards)]
        output = torch.cat([model(part) for part in x.tensor_split(cuts)])
        if self.loss == "cross_entropy":
            return output, F.cross_entropy(output.flatten(0, 1), target.long().flatten())
        loss = (
            F.mse_loss if self.loss == "mean_squared_error" else F.binary_cross_entropy_with_logits
        )
        return output, loss(output.flatten(1), target.double())


def load(model, tensors):
    model.double()
    names = [name for name in model.state_dict() if not name.endswith("num_batches_tracked")]
    model.load_state_dict({name: tensors[name] for name in names})
    return names


def check_close(name, ours, theirs, tolerance=TOLERANCE, scale=0.0):
    assert ours.shape == theirs.shape, name
    assert (ours - theirs).norm() <= tolerance * max(theirs.norm(), scale), name


def channels_first(module):
    """Lets a PyTorch image module take and give [batch, height, width, channels]."""
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].permute(0, 3, 1, 2))
    module.register_forward_hook(lambda _, inputs, output: output.permute(0, 2, 3, 1))
    return module


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


def causal_mask(x):
    return nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype)


class Attention(nn.MultiheadAttention):
    def __init__(self, width, heads, causal):
        super().__init__(width, heads, batch_first=True)
        self.causal = causal

    def forward(self, x):
        return super().forward(x, x, x, attn_mask=causal_mask(x) if self.causal else None)[0]


class Transformer(nn.TransformerEncoder):
    def __init__(self, width, heads, blocks):
        block = nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        super().__init__(block, blocks, enable_nested_tensor=False)

    def forward(self, x):
        return super().forward(x, causal_mask(x))


class Embedding(nn.Embedding):
    def __init__(self, vocabulary, width, positions):
        super().__init__(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(positions, width))

    def forward(self, x):
        return super().forward(x) + self.positions[: x.shape[1]]


class Residual(nn.Module):
    def __init__(self, shortcut):
        super().__init__()
        self.dense_0 = nn.Linear(6, 6)
        self.shortcut = named(dense_0=nn.Linear(6, 6)) if shortcut else nn.Identity()

    def forward(self, x):
        return self.shortcut(x) + self.dense_0(x).tanh()


def conv(*args, **options):
    return channels_first(nn.Conv2d(*args, **options))


IMAGE, SEQUENCE = (9, 8, 6), (70, 6)
RESIDUAL = 'type = "residual", layers = [{ type = "dense", units = 6, activation = "tanh" }]'

# The layer's keys, its input's shape, and its twin.
LAYERS = {
    "dense": ('type = "dense", units = 19', SEQUENCE, nn.Linear(6, 19)),
    "dense without bias": ('type = "dense", units = 4, bias = false', (6,), nn.Linear(6, 4, False)),
    "conv": ('type = "conv2d", filters = 5, kernel = 3', IMAGE, conv(6, 5, 3)),
    "conv same": (
        'type = "conv2d", filters = 17, kernel = 5, padding = "same"',
        (15, 14, 6),
        conv(6, 17, 5, padding="same"),
    ),
    "conv strided": (
        'type = "conv2d", filters = 4, kernel = [2, 3], stride = [3, 2], padding = [1, 2]',
        IMAGE,
        conv(6, 4, (2, 3), (3, 2), (1, 2)),
    ),
    "max_pool": ('type = "max_pool", size = 2', IMAGE, channels_first(nn.MaxPool2d(2))),
    "max_pool overlapping": (
        'type = "max_pool", size = 3, stride = 2',
        IMAGE,
        channels_first(nn.MaxPool2d(3, 2)),
    ),
    "avg_pool": (
        'type = "avg_pool", size = 3, stride = 2',
        IMAGE,
        channels_first(nn.AvgPool2d(3, 2)),
    ),
    "batch_norm": ('type = "batch_norm"', IMAGE, channels_first(nn.BatchNorm2d(6))),
    "batch_norm flat": (
        'type = "batch_norm", momentum = 0.3, epsilon = 0.01',
        (6,),
        nn.BatchNorm1d(6, 0.01, 0.3),
    ),
    "batch_norm frozen": (
        'type = "batch_norm", frozen = true',
        (6,),
        nn.BatchNorm1d(6).eval().requires_grad_(False),
    ),
    "layer_norm": ('type = "layer_norm"', SEQUENCE, nn.LayerNorm(6)),
    "attention": ('type = "attention", heads = 2', SEQUENCE, Attention(6, 2, False)),
    "causal attention": (
        'type = "attention", heads = 3, causal = true',
        SEQUENCE,
        Attention(6, 3, True),
    ),
    "transformer": (
        'type = "transformer", blocks = 2, heads = 2, causal = true',
        SEQUENCE,
        Transformer(6, 2, 2),
    ),
    "residual": (RESIDUAL, SEQUENCE, Residual(False)),
    "shortcut": (
        RESIDUAL + ', shortcut = [{ type = "dense", units = 6 }]',
        SEQUENCE,
        Residual(True),
    ),
    "relu": ('type = "relu"', SEQUENCE, nn.ReLU()),
    "gelu": ('type = "gelu"', SEQUENCE, nn.GELU()),
    "silu": ('type = "silu"', SEQUENCE, nn.SiLU()),
    "tanh": ('type = "tanh"', SEQUENCE, nn.Tanh()),
    "sigmoid": ('type = "sigmoid"', SEQUENCE, nn.Sigmoid()),
    "softmax": ('type = "softmax"', SEQUENCE, nn.Softmax(-1)),
}

SGD = '{ type = "sgd", lr = 0.1 }'


def check_step(run, model, step=3):
    """The output, loss, gradients and running statistics of one step."""
    tensors = run.export(step, "--batch", "--gradients")
    load(model, tensors)
    output, loss = run.forward(model, tensors)
    loss.backward()
    check_close("output", tensors["output"], output)
    assert trainback("inspect", run.folder / "run", "--step", step + 1)["loss"] == pytest.approx(
        loss.item(), rel=TOLERANCE
    )
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert {f"{name}.grad" for name in gradients} == {
        name for name in tensors if name.endswith(".grad")
    }
    # A bias before a normalization has a gradient of zero, which rounding cannot be relative to.
    scale = max(gradient.norm() for gradient in gradients.values()) / 10
    for name, gradient in gradients.items():
        check_close(name, tensors[f"{name}.grad"], gradient, scale=scale)
    after = run.export(step + 1)
    for name, buffer in model.named_buffers():
        if "running" in name:
            check_close(name, after[name], buffer)


@pytest.mark.parametrize("case", LAYERS)
def test_layer(case, tmp_path):
    """The layer before gets its gradient through this one, and the one after reads its output."""
    keys, shape, twin = LAYERS[case]
    size = twin.double()(torch.zeros(2, *shape, dtype=torch.double))[0].numel()
    layers = f"""{{ type = "dense", name = "before", units = 6 }}, {{ name = "it", {keys} }},
        {{ type = "flatten" }}, {{ type = "dense", name = "after", units = {math.prod(shape)} }}"""
    model = named(
        before=nn.Linear(6, 6),
        it=twin,
        flatten=nn.Flatten(),
        after=nn.Linear(size, math.prod(shape)),
    )
    check_step(Run(tmp_path, layers, shape, "mean_squared_error", SGD), model)


@pytest.mark.parametrize("shards", [1, 3])
def test_convolutional_network_with_binary_cross_entropy(shards, tmp_path):
    layers = """{ type = "conv2d", filters = 4, kernel = 3 },
        { type = "batch_norm", activation = "relu" },
        { type = "max_pool", size = 2 }, { type = "flatten" }, { type = "dense", units = 432 }"""
    model = named(
        conv2d_0=conv(6, 4, 3),
        batch_norm_0=channels_first(nn.BatchNorm2d(4)),
        relu=nn.ReLU(),
        pool=channels_first(nn.MaxPool2d(2)),
        flatten=nn.Flatten(),
        dense_0=nn.Linear(36, 432),
    )
    check_step(Run(tmp_path, layers, IMAGE, "binary_cross_entropy", SGD, shards), model)


LANGUAGE_LAYERS = """
    { type = "embedding", vocabulary = 11, width = 8, positions = 50, init = "he" },
    { type = "layer_norm", activation = "gelu" }, { type = "dense", units = 11 }"""


def language_model():
    return named(
        embedding_0=Embedding(11, 8, 50),
        layer_norm_0=nn.LayerNorm(8),
        gelu=nn.GELU(),
        dense_0=nn.Linear(8, 11),
    )


def test_embedding_with_cross_entropy(tmp_path):
    check_step(Run(tmp_path, LANGUAGE_LAYERS, (45,), "cross_entropy", SGD), language_model())


def test_dropout_keeps_or_zeroes_each_element_both_ways(tmp_path):
    layers = '{ type = "dense", units = 6 }, { type = "dropout", rate = 0.25 }'
    run = Run(tmp_path, layers, SEQUENCE, "mean_squared_error", SGD)
    kept = run.export(3, "--gradients")["output"] != 0
    assert kept.double().mean().item() == pytest.approx(0.75, abs=0.03)
    model = named(dense_0=nn.Linear(6, 6))
    model.register_forward_hook(lambda _, inputs, output: output * kept / 0.75)
    check_step(run, model)


def test_init_takes_pytorch_weights_of_any_float_type(tmp_path):
    weights = language_model().state_dict()
    types = [torch.bfloat16, torch.float16, torch.float64, torch.float32] * 2
    weights = {
        name: (value + torch.rand_like(value)).to(dtype)
        for (name, value), dtype in zip(weights.items(), types, strict=False)
    }
    save_file(weights, tmp_path / "start.safetensors")
    run = Run(
        tmp_path,
        LANGUAGE_LAYERS,
        (45,),
        "cross_entropy",
        SGD,
        options=["--set", "model.init=start.safetensors"],
    )
    for name, value in run.export(0).items():
        assert torch.equal(value, weights[name].float()), name


Optim, Schedule = torch.optim, torch.optim.lr_scheduler

# The optimizer's keys, its twin with that one's arguments, and the twin's schedule.
OPTIMIZERS = {
    "sgd": ('type = "sgd", lr = 0.3', Optim.SGD, {"lr": 0.3}, None),
    "momentum": (
        'type = "sgd", lr = 0.1, momentum = 0.9, weight_decay = 0.01,'
        'schedule = { type = "step", every = 4, factor = 0.5 }',
        Optim.SGD,
        {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01},
        lambda o: Schedule.StepLR(o, 4, 0.5),
    ),
    "nesterov": (
        'type = "sgd", lr = 0.1, momentum = 0.8, nesterov = true, schedule = "linear"',
        Optim.SGD,
        {"lr": 0.1, "momentum": 0.8, "nesterov": True},
        lambda o: Schedule.LinearLR(o, 1, 0, 10),
    ),
    "adam": ('type = "adam", lr = 0.01', Optim.Adam, {"lr": 0.01}, None),
    "adam with options": (
        'type = "adam", lr = 0.02, betas = [0.8, 0.9], epsilon = 1e-4, weight_decay = 0.1,'
        'schedule = { type = "constant", warmup = 4 }',
        Optim.Adam,
        {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1},
        lambda o: Schedule.LinearLR(o, 0.25, 1, 3),
    ),
    "adamw with clipping": (
        'type = "adamw", lr = 0.02, clip_norm = 0.1, schedule = "cosine"',
        Optim.AdamW,
        {"lr": 0.02},
        lambda o: Schedule.CosineAnnealingLR(o, 10),
    ),
}


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_ten_steps(case, tmp_path):
    keys, twin, arguments, make_schedule = OPTIMIZERS[case]
    run = Run(tmp_path, LANGUAGE_LAYERS, (45,), "cross_entropy", f"{{ {keys}, average = 0.7 }}")
    model = language_model()
    load(model, run.export(0))
    optimizer = twin(model.parameters(), **arguments)
    schedule = make_schedule and make_schedule(optimizer)
    average = Optim.swa_utils.AveragedModel(
        model, multi_avg_fn=Optim.swa_utils.get_ema_multi_avg_fn(0.7)
    )
    average.update_parameters(model)
    for step in range(10):
        optimizer.zero_grad()
        run.forward(model, run.export(step, "--batch"))[1].backward()
        if "clip_norm" in keys:
            assert nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        optimizer.step()
        average.update_parameters(model)
        if schedule:
            schedule.step()
    ours = run.export(10, "--optimizer")
    for name, parameter in model.named_parameters():
        check_close(name, ours[name], parameter)
        check_close(name, ours[f"{name}.average"], average.module.get_parameter(name))
        for slot, value in optimizer.state[parameter].items():
            if slot != "step":
                check_close(slot, ours[f"{name}.{slot}"], value)
