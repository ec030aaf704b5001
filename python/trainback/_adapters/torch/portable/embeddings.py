"""The operators of embedding tables that add or scale their rows."""

from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, in_float32
from trainback._adapters.torch.portable.table import operator

_MEAN, _MAX = 1, 2  # ATen's numbers for a bag's mode. 0 is the sum.


@operator("embedding_renorm")
def embedding_renorm(table: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    used = indices.unique()
    norms = torch.linalg.vector_norm(table[used], order, dim=1, keepdim=True)
    table[used] *= torch.where(norms > most, most / (norms + 1e-7), 1)
    return table


@operator("_embedding_bag", "_embedding_bag_forward_only")
@in_float32
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Also gives each index's bag, each bag's size, and the row that each maximum came from."""
    count = len(offsets) - has_last_offset
    if len(offsets) and (
        offsets[0] != 0 or offsets[-1] > len(indices) or (offsets.diff() < 0).any()
    ):
        raise ValueError("the offsets do not fit the indices")
    places = torch.arange(len(indices), device="cpu")
    bags = torch.searchsorted(offsets[:count].long(), places, right=True) - 1
    is_used = indices != padding
    rows = table.index_select(0, indices)
    rows = (rows if weights is None else rows * weights[:, None])[is_used]
    used, sizes = bags[is_used], torch.bincount(bags[is_used], minlength=count)
    y = table.new_zeros((count, table.shape[1]))
    winners = torch.zeros_like(y, dtype=torch.int64)
    if mode == _MAX and len(rows):
        targets = used[:, None].expand_as(rows)
        y.scatter_reduce_(0, targets, rows, "amax", include_self=False)
        ranks = torch.where(
            (rows == y[used]) | rows.isnan(), places[is_used, None], len(indices) - 1
        )
        winners = indices.long()[
            winners.scatter_reduce_(0, targets, ranks, "amin", include_self=False)
        ]
    elif mode != _MAX:
        y.index_add_(0, used, rows)
    return y / sizes.clamp(min=1)[:, None] if mode == _MEAN else y, bags, sizes, winners


@operator("_embedding_bag_backward")
@in_float32
def embedding_bag_backward(
    dy: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor,
    padding: int = -1,
) -> Tensor:
    if mode == _MAX:
        return dy.new_zeros((rows, dy.shape[1])).scatter_add_(0, winners[sizes > 0], dy[sizes > 0])
    gradients = (dy / sizes.clamp(min=1)[:, None] if mode == _MEAN else dy)[bags]
    if weights is not None:
        gradients = gradients * weights[:, None]
    return torch.ops.aten.embedding_backward(
        gradients, indices, rows, padding, by_frequency, sparse
    )


@operator("_embedding_bag_per_sample_weights_backward")
@in_float32
def bag_weights_backward(
    dy: Tensor,
    table: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    return (dy[bags] * table[indices]).sum(1).masked_fill_(indices == padding, 0)
