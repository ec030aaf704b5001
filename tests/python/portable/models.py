"""Small models from their libraries, and ten steps of training as people write it.

    models.py portable|stock|compare NAME...

Prints a hash of each model's losses, weights and optimizer. `compare` prints how far the loss and
the gradients of one portable step are from stock PyTorch's.
"""

import hashlib
import sys

import torch
import transformers
from torch import nn
from torch.nn import functional as F

from trainback._adapters.torch import portable

TEXT = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def of_text(kind, config, classes=None):
    def loss(model):
        ids, mask = torch.randint(3, 97, (4, 37)), torch.ones(4, 37, dtype=torch.long)
        mask[0, 30:] = torch.randint(2, ())  # With padding, attention takes another way.
        labels = torch.randint(classes, (4,)) if classes else ids
        return model(input_ids=ids, attention_mask=mask, labels=labels).loss

    return kind.from_config(config), loss


def of_images(config):
    def loss(model):
        return model(
            torch.randint(256, (6, 3, 32, 32)) / 128 - 1, labels=torch.randint(2, (6,))
        ).loss

    return transformers.AutoModelForImageClassification.from_config(config), loss


def decoder(config):
    return of_text(transformers.AutoModelForCausalLM, config)


def recurrent(kind):
    model = nn.ModuleList([nn.Embedding(97, 24), kind(24, 40, 2, dropout=0.2), nn.Linear(40, 97)])
    nn.init.orthogonal_(model[1].weight_hh_l0)

    def loss(model):
        ids = torch.randint(97, (13, 5))
        logits = model[2](model[1](model[0](ids[:-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), ids[1:].flatten(), label_smoothing=0.1)

    return model, loss


T = transformers
MODELS = {
    "llama": lambda: decoder(T.LlamaConfig(**TEXT, num_key_value_heads=2, attention_dropout=0.1)),
    "gpt2": lambda: decoder(T.GPT2Config(vocab_size=97, n_embd=48, n_layer=2, n_head=4)),
    "vit": lambda: of_images(
        T.ViTConfig(**TEXT, image_size=32, patch_size=8, hidden_dropout_prob=0.1)
    ),
    "resnet18": lambda: of_images(
        T.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[2] * 4, layer_type="basic"
        )
    ),
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
    "bert": lambda: of_text(T.AutoModelForSequenceClassification, T.BertConfig(**TEXT), 2),
    "t5": lambda: of_text(
        T.AutoModelForSeq2SeqLM,
        T.T5Config(
            vocab_size=97,
            d_model=32,
            d_kv=8,
            d_ff=48,
            num_layers=1,
            num_heads=4,
            decoder_start_token_id=0,
        ),
    ),
    "mixtral": lambda: decoder(T.MixtralConfig(**TEXT, num_key_value_heads=2, num_local_experts=4)),
    "gemma2": lambda: decoder(T.Gemma2Config(**TEXT, num_key_value_heads=2, head_dim=12)),
    "mamba": lambda: decoder(
        T.MambaConfig(vocab_size=97, hidden_size=16, num_hidden_layers=1, state_size=4)
    ),
    "convnext": lambda: of_images(
        T.ConvNextConfig(hidden_sizes=[8, 16, 20, 24], depths=[1] * 4, drop_path_rate=0.1)
    ),
    "swin": lambda: of_images(
        T.SwinConfig(image_size=32, embed_dim=12, depths=[2, 2], num_heads=[2, 4], window_size=4)
    ),
    "mobilenet": lambda: of_images(T.MobileNetV2Config(image_size=32, depth_multiplier=0.25)),
}


def made_anew(name):
    torch.manual_seed(0)
    return MODELS[name]()


def train(name, steps=10):
    name, _, option = name.partition("+")
    model, loss_of = made_anew(name)
    form = {option: True} if option in ("foreach", "fused") else {}
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-3, **form)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps + 3)
    digest = hashlib.sha256()
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=option == "autocast"):
            loss = loss_of(model)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        schedule.step()
        assert loss.isfinite()
        digest.update(repr((loss.item(), schedule.get_last_lr())).encode())
    moments = [it for state in optimizer.state.values() for it in state.values()]
    for tensor in [*model.state_dict().values(), *moments]:
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def loss_and_gradient(model, loss_of):
    """Dropout is off, and the batch is made of integers, since portable mode draws other floats."""
    torch.manual_seed(1)
    model.zero_grad()
    loss = loss_of(model)
    loss.backward()
    return loss.detach(), torch.cat(
        [it.grad.flatten() for it in model.parameters() if it.grad is not None]
    )


def compare(names):
    made = [made_anew(it) for it in names]
    for model, _ in made:
        for module in model.modules():
            module.training = isinstance(module, nn.BatchNorm2d)
    stock = [loss_and_gradient(*it) for it in made]
    portable.install()
    for name, pair, wanted in zip(names, made, stock, strict=True):
        ours = loss_and_gradient(*pair)
        print(
            name, max(((a - b).norm() / b.norm()).item() for a, b in zip(ours, wanted, strict=True))
        )


def main(mode, *names):
    if mode == "compare":
        compare(names)
        return
    if mode == "portable":
        portable.install()
    for name in names:
        print(name, train(name), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
