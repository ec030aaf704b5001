"""Linear, cubic and Lanczos interpolation, one axis after another from the last."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from trainback._adapters.torch.portable.kernels import Tensor
from trainback._adapters.torch.portable.table import operator


class _Filter(NamedTuple):
    radius: int  # 1 for linear, 2 for cubic, 3 for Lanczos.
    antialias: bool

    def weight(self, distance: float) -> float:
        x, a = abs(distance), -0.5 if self.antialias else -0.75
        if x >= self.radius:
            return 0
        if self.radius == 1:
            return 1 - x
        if self.radius == 3:
            angle = math.pi * x
            return 3 * math.sin(angle) * math.sin(angle / 3) / (angle * angle) if x else 1
        return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * a

    def taps(
        self, output: int, scale: float, size: int, align_corners: bool
    ) -> list[tuple[int, float]]:
        """The inputs that one output is made of, each with its weight."""
        if self.antialias:
            centre, stretch = scale * (output + 0.5), max(scale, 1)
            reach = self.radius * stretch
            inputs = range(max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), size))
            weights = [self.weight((it + 0.5 - centre) / stretch) for it in inputs]
            total = math.fsum(weights) or 1
            return [(it, weight / total) for it, weight in zip(inputs, weights, strict=True)]
        centre = scale * output if align_corners else scale * (output + 0.5) - 0.5
        centre = max(centre, 0) if self.radius == 1 else centre
        first = math.floor(centre) - self.radius + 1
        inputs = range(first, first + 2 * self.radius)
        return [(min(max(it, 0), size - 1), self.weight(it - centre)) for it in inputs]


@functools.lru_cache(maxsize=256)
def _table(
    kind: _Filter, size: int, outputs: int, align_corners: bool, factor: float | None
) -> Any:
    """Indices and weights, as lists of [tap][output]."""
    if align_corners:
        scale = (size - 1) / (outputs - 1) if outputs > 1 else 0
    else:
        scale = 1 / factor if factor and (size != outputs or kind.radius > 1) else size / outputs
    rows = [kind.taps(it, scale, size, align_corners) for it in range(outputs)]
    most = max(map(len, rows))
    by_tap = list(zip(*(it + [(it[-1][0], 0)] * (most - len(it)) for it in rows), strict=True))
    return [[it[0] for it in tap] for tap in by_tap], [[it[1] for it in tap] for tap in by_tap]


def _resample(
    kind: _Filter,
    x: Tensor,
    inputs: Sequence[int],
    outputs: Sequence[int],
    align_corners: bool,
    factors: Sequence[Any],
    backward: bool,
) -> Tensor:
    if x.dim() != len(outputs) + 2 or min(*inputs, *outputs) < 1 or x.shape[1] == 0:
        raise ValueError("the sizes do not fit the input")
    values = x if x.dtype is torch.float64 else x.float()
    for at in reversed(range(len(outputs))):
        table = _table(
            kind, inputs[at], outputs[at], align_corners, factors[at] if at < len(factors) else None
        )
        indices, weights = torch.tensor(table[0], device="cpu"), values.new_tensor(table[1])
        # With the axis first, each tap moves whole blocks.
        values = values.movedim(at + 2, 0).contiguous()
        result = values.new_zeros(((inputs if backward else outputs)[at], *values.shape[1:]))
        for index, weight in zip(
            indices, weights.view(*weights.shape, *[1] * (x.dim() - 1)), strict=True
        ):
            if backward:
                result.index_add_(0, index, values * weight)
            else:
                result.addcmul_(values.index_select(0, index), weight)
        values = result.movedim(0, at + 2)
    if x.dtype is torch.uint8:
        values = values.round().clamp(0, 255)
    elif not x.is_floating_point():
        raise TypeError("it interpolates only uint8 and floats")
    is_channels_last = x.dim() > 3 and not x.is_contiguous() and x.movedim(1, -1).is_contiguous()
    values = values.to(x.dtype)
    return (
        values.movedim(1, -1).contiguous().movedim(-1, 1)
        if is_channels_last
        else values.contiguous()
    )


def _forward(
    kind: _Filter, x: Tensor, outputs: Sequence[int], align_corners: bool, *factors: Any
) -> Tensor:
    return _resample(kind, x, x.shape[2:], outputs, align_corners, factors, False)


def _backward(
    kind: _Filter,
    dy: Tensor,
    outputs: Sequence[int],
    inputs: Sequence[int],
    align_corners: bool,
    *factors: Any,
) -> Tensor:
    return _resample(kind, dy, inputs[2:], outputs, align_corners, factors, True)


for _name, _kind in {
    "upsample_linear1d": _Filter(1, False),
    "upsample_bilinear2d": _Filter(1, False),
    "upsample_trilinear3d": _Filter(1, False),
    "upsample_bicubic2d": _Filter(2, False),
    "_upsample_bilinear2d_aa": _Filter(1, True),
    "_upsample_bicubic2d_aa": _Filter(2, True),
    "_upsample_lanczos2d_aa": _Filter(3, True),
}.items():
    operator(_name, takes_integers=True)(functools.partial(_forward, _kind))
    operator(f"{_name}_backward")(functools.partial(_backward, _kind))
