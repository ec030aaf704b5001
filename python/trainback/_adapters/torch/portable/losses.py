"""The losses that are not made of other operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, in_float32
from trainback._adapters.torch.portable.table import operator

_MEAN = 1  # ATen's numbers for a reduction: 0 is none, and 2 the sum.


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if not reduction else losses.mean() if reduction == _MEAN else losses.sum()


@operator("mse_loss")
@in_float32
def mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    error = x - target
    return _reduced(error * error, reduction)


@operator("mse_loss_backward")
@in_float32
def mse_loss_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 / max(x.numel(), 1) if reduction == _MEAN else 2) * dy


@operator("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, *_: Any) -> Any:
    """The decomposition would give NaN where PyTorch raises."""
    if not all(((it >= 0) & (it <= 1)).all() for it in (x, target)):
        raise ValueError("a probability is not between 0 and 1")
    return NotImplemented


@operator("multi_margin_loss_backward")
@in_float32
def multi_margin_loss_backward(
    dy: Tensor,
    x: Tensor,
    target: Tensor,
    p: int,
    margin: float,
    weight: Tensor = None,
    reduction: int = _MEAN,
) -> Tensor:
    rows, target = torch.atleast_2d(x), target.reshape(-1, 1)
    excess = (margin - rows.gather(1, target) + rows).clamp_(min=0).scatter_(1, target, 0)
    slopes = (excess > 0).to(x.dtype) if p == 1 else 2 * excess
    slopes.scatter_(1, target, -slopes.sum(1, keepdim=True))
    scale = dy.reshape(-1, 1) / (rows.numel() if reduction == _MEAN else rows.shape[1])
    return (slopes * (scale if weight is None else scale * weight[target])).view(x.shape)


class _Alignments:
    """The states of CTC: each target's labels, with a blank before, between and after."""

    def __init__(
        self, log_probs: Tensor, targets: Tensor, lengths: Any, target_lengths: Any, blank: int
    ) -> None:
        self.lengths, counts = (
            torch.as_tensor(it, device="cpu") for it in (lengths, target_lengths)
        )
        sizes = counts.tolist()
        rows = targets.split(sizes) if targets.dim() == 1 else targets
        self.labels = counts.new_full((len(sizes), 2 * max(sizes) + 1), blank, dtype=torch.int64)
        for labels, row, size in zip(self.labels, rows, sizes, strict=True):
            labels[1 : 2 * size : 2] = row[:size]
        if self.lengths.max() > len(log_probs):
            raise ValueError("an input's length exceeds its tensor")
        self.emitted = log_probs.gather(2, self.labels.expand(len(log_probs), -1, -1))
        beyond = torch.arange(self.labels.shape[1], device="cpu") - 2 * counts[:, None]
        self.ends = torch.where((beyond == 0) | (beyond == -1), 0, -math.inf).to(log_probs.dtype)

    def reached(self, scores: Tensor, step: int) -> Tensor:
        """From the same state, its neighbour, or over a blank. A step of -1 goes back in time."""
        states = torch.arange(scores.shape[1], device="cpu")
        ways = [scores]
        for distance in (step, 2 * step):
            is_open = (states >= distance) & (states - distance < len(states))
            if distance != step:
                is_open = is_open & (self.labels != self.labels.roll(distance, 1))
            ways.append(torch.where(is_open, scores.roll(distance, 1), -math.inf))
        return torch.stack(ways).logsumexp(0)


@operator("_ctc_loss")
@in_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    lengths: Sequence[int],
    target_lengths: Sequence[int],
    blank: int = 0,
    _: bool = False,
) -> Any:
    paths = _Alignments(log_probs, targets, lengths, target_lengths, blank)
    scores = torch.full_like(paths.ends, -math.inf)
    scores[:, 0] = 0
    history = []
    for time, emitted in enumerate(paths.emitted):
        scores = torch.where(
            (time < paths.lengths)[:, None], paths.reached(scores, 1) + emitted, scores
        )
        history.append(scores)
    return -(scores + paths.ends).logsumexp(1), torch.stack(history, 1)


@operator("_ctc_loss_backward")
@in_float32
def ctc_loss_backward(
    dy: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    lengths: Sequence[int],
    target_lengths: Sequence[int],
    losses: Tensor,
    history: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    paths = _Alignments(log_probs, targets, lengths, target_lengths, blank)
    gradient = log_probs.exp()  # As PyTorch has it, for inputs that come from a softmax.
    ahead = paths.ends
    for time in reversed(range(len(log_probs))):
        shares = (history[:, time] + ahead + losses[:, None]).exp()
        gradient[time].scatter_add_(1, paths.labels, -shares)
        ahead = torch.where(
            (time < paths.lengths)[:, None], paths.reached(ahead + paths.emitted[time], -1), ahead
        )
    counts = torch.arange(len(log_probs), device="cpu")[:, None] < paths.lengths
    if zero_infinity:
        counts &= losses != math.inf
    return torch.where(counts[..., None], gradient * dy[:, None], 0)
