"""Convolutions of any rank. The kernels take channels-last images that have their padding."""

from collections.abc import Sequence
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, in_float32, row_major
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops

Sizes = Sequence[int]


class _Geometry:
    """A transposed convolution's input stands where a plain one's output does, and the reverse."""

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        transposed: bool,
        extra: Sizes,
        groups: int,
    ) -> None:
        rank = weight.dim() - 2
        self.stride, self.padding, self.dilation, extra = (
            list(it) * (rank if len(it) == 1 else 1) for it in (stride, padding, dilation, extra)
        )
        filters, channels = weight.shape[0], weight.shape[1] * groups
        if x.shape[1] != (filters if transposed else channels) or min(self.padding + extra) < 0:
            raise ValueError("the weight does not fit the input")
        images, outputs = [], []
        axes = x.shape[2:], weight.shape[2:], self.stride, self.padding, self.dilation, extra
        for size, kernel, step, pad, apart, more in zip(*axes, strict=True):
            reach = (kernel - 1) * apart + 1
            images.append((size - 1) * step + reach + more - 2 * pad if transposed else size)
            outputs.append((images[-1] + 2 * pad - reach) // step + 1)
        self.images, self.outputs = (len(x), channels, *images), (len(x), filters, *outputs)
        self.weight = weight
        self.is_channels_last = _is_channels_last(x) or _is_channels_last(weight)

    def _padded(self) -> tuple[Tensor, Tensor]:
        """Room for the images with their padding, and the part of it within the padding."""
        count, channels, *sizes = self.images
        within = [slice(pad, pad + size) for size, pad in zip(sizes, self.padding, strict=True)]
        padded = [size + 2 * pad for size, pad in zip(sizes, self.padding, strict=True)]
        room = self.weight.new_empty((count, *padded, channels))
        return room, room[(slice(None), *within)]

    def pad(self, images: Tensor) -> Tensor:
        if not any(self.padding):
            return _rows(images)
        room, within = self._padded()
        room.zero_()
        ops.copy(images.movedim(1, -1), within)
        return room

    def as_outputs(self, x: Tensor) -> Tensor:
        """A transposed convolution's output padding may make room for windows beyond its input."""
        if x.shape == self.outputs:
            return _rows(x)
        room = x.new_zeros((len(x), *self.outputs[2:], x.shape[1]))
        ops.copy(x.movedim(1, -1), room[(slice(None), *map(slice, x.shape[2:]))])
        return room

    def laid_out(self, rows: Tensor) -> Tensor:
        return (
            row_major(rows).movedim(-1, 1)
            if self.is_channels_last
            else row_major(rows.movedim(-1, 1))
        )

    def to_outputs(self, padded: Tensor, bias: Tensor) -> Tensor:
        y = padded.new_empty((len(padded), *self.outputs[2:], self.outputs[1]))
        if y.numel():
            ops.convolve(padded, _rows(self.weight), y, self.stride, self.dilation, bias)
        return y

    def to_images(self, outputs: Tensor) -> Tensor:
        room, within = self._padded()
        if room.numel():
            ops.convolve_to_images(room, _rows(self.weight), outputs, self.stride, self.dilation)
        return within

    def to_weight(self, padded: Tensor, outputs: Tensor, dbias: Tensor) -> Tensor:
        if not padded.numel():
            return torch.zeros_like(self.weight)
        dweight = torch.empty_like(self.weight)
        ops.convolve_to_weight(
            padded, dweight.movedim(1, -1), outputs, self.stride, self.dilation, dbias
        )
        return dweight


def _rows(x: Tensor) -> Tensor:
    return row_major(x.movedim(1, -1))


def _is_channels_last(x: Tensor) -> bool:
    """As PyTorch judges it: by the strides, even where a size of 1 makes both formats alike."""
    if x.dim() not in (4, 5) or x.stride(1) == 0:
        return False
    least = x.stride(1)
    for axis in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.stride(axis) < least or (axis == 0 and least == x.stride(1)):
            return False
        least = x.stride(axis) * x.shape[axis]
    return True


@operator("convolution", "_convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    if any(it is not None and it.dtype is not x.dtype for it in (weight, bias)):
        raise TypeError("the types differ")
    return _convolution(x, weight, bias, *settings[:6])  # The rest are for cuDNN.


@in_float32
def _convolution(x: Tensor, weight: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    geometry, transposed = _Geometry(x, weight, *settings), settings[3]
    bias = None if bias is None else bias.contiguous()
    if not transposed:
        return geometry.laid_out(geometry.to_outputs(geometry.pad(x), bias))
    y = geometry.to_images(geometry.as_outputs(x))
    return geometry.laid_out(y if bias is None else y + bias.view(y.shape[-1]))


@operator("convolution_backward")
@in_float32
def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    geometry, transposed, (wants_x, wants_weight, wants_bias) = (
        _Geometry(x, weight, *settings[:6]),
        settings[3],
        settings[6],
    )
    dx = dweight = dbias = None
    if transposed:
        padded = geometry.pad(dy)
        if wants_x:
            dx = geometry.to_outputs(padded, None)[(slice(None), *map(slice, x.shape[2:]))]
        if wants_weight:
            dweight = geometry.to_weight(padded, geometry.as_outputs(x), None)
    else:
        rows = _rows(dy)
        if wants_x:
            dx = geometry.to_images(rows)
        if wants_weight:
            dbias = dy.new_zeros(dy.shape[1]) if wants_bias else None
            dweight = geometry.to_weight(geometry.pad(x), rows, dbias)
    if wants_bias and dbias is None:
        dbias = dy.sum([0, *range(2, dy.dim())])
    return None if dx is None else geometry.laid_out(dx), dweight, dbias
