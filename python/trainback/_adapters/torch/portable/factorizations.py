"""The part of `torch.linalg` that training calls, on small matrices, a column at a time."""

from typing import Any

import torch

from trainback._adapters.torch.portable.kernels import Tensor, result_type, wide
from trainback._adapters.torch.portable.table import operator


@operator("linalg_qr")
def qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder's reflections, with LAPACK's signs. `nn.init.orthogonal_` needs it."""
    rows, columns = x.shape[-2:]
    size = {"reduced": min(rows, columns), "r": min(rows, columns), "complete": rows}[mode]
    r = wide(x).clone(memory_format=torch.contiguous_format)
    reflections = []
    for i in range(min(rows - 1, columns)):
        normal = r[..., i:, i : i + 1].clone()
        is_needed = (normal[..., 1:, :] != 0).any(-2, keepdim=True)
        top = normal[..., :1, :]
        top += torch.linalg.vector_norm(normal, dim=-2, keepdim=True).copysign(top)
        normal = torch.where(
            is_needed, normal / torch.linalg.vector_norm(normal, dim=-2, keepdim=True), 0
        )
        reflections.append(normal)
        _reflect(r[..., i:, i:], normal)
    q = torch.eye(rows, size, dtype=r.dtype, device="cpu").repeat(*x.shape[:-2], 1, 1)
    for i, normal in reversed(list(enumerate(reflections))):
        _reflect(q[..., i:, i:], normal)
    return (q.new_empty(0) if mode == "r" else q).to(x.dtype), r[..., :size, :].triu().to(x.dtype)


def _reflect(x: Tensor, normal: Tensor) -> None:
    x.addcmul_(normal, normal.mT @ x, value=-2)


def _require_square(x: Tensor) -> None:
    if x.shape[-1] != x.shape[-2] or result_type(x) is not x.dtype:
        raise ValueError("the matrix is not square and real")


@operator("linalg_cholesky_ex")
def cholesky(x: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """Also gives the order of the first minor that is not positive, or 0."""
    _require_square(x)
    lower = (x.mT if upper else x).tril()
    failed = x.new_zeros(x.shape[:-2], dtype=torch.int32)
    for i in range(x.shape[-1]):
        failed.masked_fill_((failed == 0) & ~(lower[..., i, i] > 0), i + 1)
        column = lower[..., i:, i : i + 1]
        column /= column[..., :1, :].sqrt()
        below = column[..., 1:, :]
        lower[..., i + 1 :, i + 1 :].addcmul_(below, below.mT, value=-1)
    if check_errors and failed.any():
        raise ValueError("the matrix is not positive definite")
    return lower.tril().mT if upper else lower.tril(), failed


@operator("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    _require_square(a)
    size = a.shape[-1]
    if b.shape[-2] != size:
        raise ValueError("the sizes differ")
    batch = torch.broadcast_tensors(a[..., :0, :0], b[..., :0, :0])[0].shape[:-2]
    x = b.expand(*batch, -1, -1).clone(memory_format=torch.contiguous_format)
    for i in reversed(range(size)) if upper else range(size):
        row, rest = x[..., i : i + 1, :], slice(0, i) if upper else slice(i + 1, size)
        if not unitriangular:
            row /= a[..., i : i + 1, i : i + 1]
        x[..., rest, :].addcmul_(a[..., rest, i : i + 1], row.clone(), value=-1)
    return x


@operator("linalg_lstsq")
def least_squares(a: Tensor, b: Tensor, _: Any = None, *, driver: str | None = None) -> Any:
    """Only by the driver that takes the rank to be full, which torchvision's perspective uses."""
    rows, columns = a.shape[-2:]
    if driver != "gels" or rows < columns:
        return NotImplemented
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    b = b.unsqueeze(-1) if is_vector else b
    q, r = qr(a)
    if not r.diagonal(0, -2, -1).all():
        raise ValueError("the rank is not full")
    x = solve_triangular(r, q.mT @ b, upper=True)
    residuals = (a @ x - b).square().sum(-2) if rows > columns else a.new_empty(0)
    no_rank, no_singular_values = a.new_empty(0, dtype=torch.int64), a.new_empty(0)
    return x.squeeze(-1) if is_vector else x, residuals, no_rank, no_singular_values
