"""Scaled dot-product attention. With dropout, PyTorch makes it of other operators."""

import math
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, in_float32, row_major
from trainback._adapters.torch.portable.table import operator
from trainback._core import ops


def _rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else row_major(x)


def _inputs(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, mask: Tensor, scale: float | None
) -> Any:
    if (sharing := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(sharing, 1), v.repeat_interleave(sharing, 1)
    if mask is not None:
        mask = _rows(mask.expand(*mask.shape[:-1], k.shape[2]))
    return (
        _rows(q),
        _rows(k),
        _rows(v),
        mask,
        causal,
        1 / math.sqrt(q.shape[3]) if scale is None else scale,
    )


def _by_position(like: Tensor) -> Tensor:
    """The heads lie side by side, as the next layer wants them."""
    batch, heads, positions, depth = like.shape
    return like.new_empty((batch, positions, heads, depth)).transpose(1, 2)


@operator("_scaled_dot_product_flash_attention_for_cpu")
@in_float32
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    causal: bool = False,
    *,
    attn_mask: Tensor = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if dropout:
        raise ValueError("this kernel has no dropout")
    inputs = _inputs(q, k, v, causal, attn_mask, scale)
    y, log_sums = torch.empty_like(inputs[0]), q.new_empty(q.shape[:3])
    ops.attention(*inputs, y, log_sums)
    return y, log_sums


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
@in_float32
def attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _y: Tensor,
    _log_sums: Tensor,
    _dropout: float,
    causal: bool,
    *,
    attn_mask: Tensor = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    inputs = _inputs(q, k, v, causal, attn_mask, scale)
    dq, dk, dv = map(_by_position, inputs[:3])
    ops.attention_backward(*inputs, _rows(dy), dq, dk, dv)
    if dk.shape != k.shape:
        dk, dv = (it.unflatten(1, (k.shape[1], -1)).sum(2) for it in (dk, dv))
    return dq, dk, dv
