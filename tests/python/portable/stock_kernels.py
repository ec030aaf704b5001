"""Prints a hash for each kernel that stays PyTorch's and rounds, with its gradient.

OpInfo's samples have one layout, and are too small to fill a vector or to need threads.
"""

import hashlib
import itertools

import torch
from torch.nn import functional as F

from trainback._adapters.torch import portable

portable.install()
torch.manual_seed(0)
PLACES = torch.randint(5, (5, 59, 13, 11))
ROWS = torch.randint(5, (40,))
CALLS = {
    **{it: getattr(F, it) for it in ("relu", "relu6", "hardsigmoid", "hardswish", "hardtanh")},
    **{
        it: getattr(torch, it)
        for it in ("abs", "ceil", "floor", "frac", "neg", "reciprocal", "sign")
    },
    "leaky_relu": lambda x: F.leaky_relu(x, 0.13),
    "prelu": lambda x: F.prelu(x, x[0, :, 0, 0]),
    "softshrink": lambda x: F.softshrink(x, 0.3),
    "hardshrink": lambda x: F.hardshrink(x, 0.3),
    "threshold": lambda x: F.threshold(x, 0.3, 0.7),
    "clamp": lambda x: x.clamp(-0.3, 0.7),
    "round": lambda x: x.round(decimals=2),
    "times": lambda x: x * 0.3 * x.flip(0),
    "over": lambda x: x / 0.3 / x.flip(0),
    "floor_divide": lambda x: (
        x.div(0.3, rounding_mode="floor") + x.div(x.flip(0), rounding_mode="floor")
    ),
    "trunc_divide": lambda x: (
        x.div(0.3, rounding_mode="trunc") + x.div(x.flip(0), rounding_mode="trunc")
    ),
    "remainder": lambda x: x % 0.3 + x % x.flip(0) + x.fmod(0.3),
    "maximum": lambda x: torch.maximum(x, x.flip(0)) + x.amax(1, keepdim=True) + x.min(),
    "sort": lambda x: x.round().sort(1).indices * x,
    "topk": lambda x: x.round().topk(59, 1).indices * x,
    "cumsum": lambda x: x.cumsum(1) + x.cumprod(2),
    "max_pool": lambda x: F.max_pool2d(x, 3, 1),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, (5, 4)),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "avg_pool3d": lambda x: F.avg_pool3d(x.unsqueeze(2), (1, 3, 3), 1),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, (5, 4)),
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x.unsqueeze(2), (1, 5, 4)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2.3),
    "nearest-exact": lambda x: F.interpolate(x, scale_factor=2.3, mode="nearest-exact"),
    "pad": lambda x: F.pad(x, [3] * 4, "reflect") + F.pad(x, [3] * 4, "replicate"),
    "unfold": lambda x: F.unfold(x, 3),
    "windows": lambda x: x.unfold(2, 4, 1),
    "gather": lambda x: x.gather(0, PLACES),
    "gather rows": lambda x: x.flatten(1).gather(0, ROWS[:, None].expand(-1, 59 * 13 * 11)),
    "index": lambda x: x[ROWS] + x.index_select(0, ROWS),
    "scatter": lambda x: x.scatter(0, PLACES, x) + x.scatter_reduce(0, PLACES, x, "mean"),
    "embedding": lambda x: F.embedding(PLACES.flatten()[:3000], x.flatten(1)[:, :59]),
    "nll_loss": lambda x: (
        F.nll_loss(x.contiguous(), PLACES[:, 0])
        + F.nll_loss(x.reshape(-1, 11), PLACES.flatten()[:3835])
    ),
    "rounding": lambda x: x.bfloat16().float() + x.half().float(),
}

values = torch.randn(PLACES.shape, dtype=torch.float64) * 3
layouts = torch.contiguous_format, torch.channels_last
types = torch.float32, torch.bfloat16, torch.float16, torch.float64
for (name, call), layout, dtype in itertools.product(CALLS.items(), layouts, types):
    x = values.to(dtype, memory_format=layout, copy=True).requires_grad_()
    try:
        y = call(x)
        results = [y, *torch.autograd.grad(y, x, torch.randn_like(y))]
    except NotImplementedError:  # PyTorch lacks the type.
        continue
    bits = b"".join(it.detach().double().nan_to_num(1e300).numpy().tobytes() for it in results)
    print(name, layout, dtype, hashlib.sha256(bits).hexdigest()[:8])
