"""Runs PyTorch's own samples of its operators in portable mode, and prints a report as JSON.

    opinfo_sweep.py SAMPLES_OF_EACH compare|hash [NAME...]

`compare` also holds the results and gradients against stock PyTorch in float64. Each sample is run
as it is, with strided inputs, with some inputs that are not finite, in place, with `out`, in
float64 and in bfloat16.
"""

import hashlib
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import trainback
from trainback._adapters.torch import portable
from trainback._adapters.torch.portable import dispatch, draws

# Their results are unwritten memory, or tell of an input's layout.
UNDEFINED = ("empty", "as_strided", "resize_", "jiterator", "histogram", "_segment")
# Where portable mode differs on purpose, by the operator and the end of the case's name.
DIFFERENCES = {
    # The statistics for the backward pass stay in float32.
    "native_batch_norm": "bfloat16",
    "native_layer_norm": "bfloat16",
    "native_group_norm": ("bfloat16", "strided torch.float32"),  # It takes any strides, too.
    # Stock PyTorch refuses these calls, which are harmless.
    "addr": "in_place torch.float32",
    "normal": "out torch.float32",
    "normal.number_mean": "out torch.float32",
    # A NaN reaches other results.
    "linalg.cholesky_ex": "nonfinite torch.float32",
    "cdist": "nonfinite torch.float32",
    "nn.functional.embedding_bag": "nonfinite torch.float32",
    "nn.functional.multi_margin_loss": "nonfinite torch.float32",
    "nn.functional.scaled_dot_product_attention": "nonfinite torch.float32",
    "nn.functional.multilabel_margin_loss": "nonfinite torch.float32",
    "_upsample_bilinear2d_aa": "nonfinite torch.float32",
}
CASES = [
    ("plain", torch.float32),
    ("strided", torch.float32),
    ("nonfinite", torch.float32),
    ("in_place", torch.float32),
    ("out", torch.float32),
    ("plain", torch.float64),
    ("plain", torch.bfloat16),
]
TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2}


def is_real(value):
    return torch.is_tensor(value) and value.is_floating_point() and value.layout == torch.strided


def in_form(form, value, dtype):
    if value is torch.float32:
        return dtype
    if not torch.is_tensor(value):
        return value
    made = value.detach().clone()
    if not is_real(value):
        return made
    if value.dtype is torch.float32:
        made = made.to(dtype)
    if form == "strided":
        made = (
            made.new_zeros((*made.shape[::-1], 2))[..., 1]
            .permute(*range(made.dim() - 1, -1, -1))
            .copy_(made)
            if made.dim()
            else made
        )
    return made.requires_grad_(value.requires_grad and form not in ("in_place", "out"))


def call(op, form, first, args, kwargs):
    if form == "in_place":
        op.inplace_variant(first, *args, **kwargs)
        return first
    result = op(first, *args, **kwargs)
    if form == "out":
        rooms = [it.new_empty(0) for it in tree_leaves(result)]
        op(first, *args, **kwargs, out=rooms[0] if torch.is_tensor(result) else tuple(rooms))
        return rooms
    return result


def evaluate(op, sample, form, dtype):
    """The outputs and then the gradients, or the exception."""
    inputs = tree_map(
        lambda it: in_form(form, it, dtype), (sample.input, sample.args, sample.kwargs)
    )
    first = inputs[0]
    if form == "nonfinite" and is_real(first) and first.numel() > 5 and first.is_contiguous():
        first.detach().view(-1)[[1, -1]] = first.new_tensor([torch.inf, torch.nan])
    try:
        outputs = [it for it in tree_leaves(call(op, form, *inputs)) if torch.is_tensor(it)]
        leaves = [it for it in tree_leaves(inputs) if is_real(it) and it.requires_grad]
        roots = [it for it in outputs if is_real(it) and it.requires_grad]
        if leaves and roots and form != "nonfinite":
            weights = [
                (torch.arange(it.numel()) % 7 - 2).view(it.shape).to(it.dtype) for it in roots
            ]
            outputs += [
                it
                for it in torch.autograd.grad(roots, leaves, weights, allow_unused=True)
                if it is not None
            ]
        return [it.detach().to_dense() for it in outputs]
    except Exception as error:
        return error


def samples_of(op, count):
    """They are drawn in portable mode, so every processor has the same."""
    torch.manual_seed(0)
    try:
        samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    except trainback.Error:
        return []
    return samples[:: -(-len(samples) // count) or 1]


def error_of(ours, stock):
    """Relative to the largest finite value, or to 1. Infinite if the two differ in kind."""
    if ours.shape != stock.shape:
        return torch.inf
    ours, stock = (
        torch.view_as_real(it.resolve_conj().to(torch.complex128)) for it in (ours, stock)
    )
    finite = stock.float().isfinite()
    if not torch.equal(finite, ours.isfinite()):
        return torch.inf
    return (
        ((ours - stock)[finite].abs().max() / stock[finite].abs().max().clamp(min=1)).item()
        if finite.any()
        else 0
    )


def worst(ours, stock):
    if len(ours) != len(stock):
        return torch.inf
    return max(map(error_of, ours, stock), default=0)


def fault_of(op, sample, form, dtype, ours, is_random):
    """Where stock PyTorch is itself far from float64, ours may be four times as far."""
    stock = evaluate(op, sample, form, dtype)
    if isinstance(ours, Exception) or isinstance(stock, Exception):
        if isinstance(ours, Exception) and not isinstance(stock, Exception):
            return f"raises {ours!r}"
        # Ours may know more types.
        return (
            f"accepts what raises {stock!r}"
            if isinstance(ours, list) and dtype is torch.float32
            else None
        )
    if [(it.shape, it.dtype) for it in ours] != [
        (it.shape, it.dtype) for it in stock
    ] and not is_random:
        return "has other shapes or types"
    exact = stock if dtype is torch.float64 else evaluate(op, sample, form, torch.float64)
    if is_random or isinstance(exact, Exception):
        return None
    error = worst(ours, exact)
    return (
        f"is off by {error:.2g}"
        if error > max(TOLERANCES[dtype], 4 * worst(stock, exact))
        else None
    )


def hash_of(results):
    digest = hashlib.sha256()
    for tensor in results:
        values = (
            torch.view_as_real(tensor.resolve_conj().to(torch.complex128)).nan_to_num(1e300) + 0.0
        )
        digest.update(values.contiguous().numpy().tobytes())
    return digest.hexdigest()[:8]


def main(count, mode, *names):
    warnings.simplefilter("ignore")
    portable.install()
    keys, take_key = [], draws._key
    draws._key = lambda generator: keys.append(generator) or take_key(generator)
    report, done = {"hashes": {}, "refused": {}, "faults": {}}, []
    for op in op_db:
        name = f"{op.name}.{op.variant_test_name}".rstrip(".")
        if any(it in name for it in UNDEFINED) or (names and name not in names):
            continue
        for number, sample in enumerate(
            samples_of(op, int(count)) if torch.float32 in op.dtypes else []
        ):
            for form, dtype in CASES:
                if not {"in_place": op.inplace_variant, "out": op.supports_out}.get(form, True):
                    continue
                keys.clear()
                torch.manual_seed(0)
                case, ours = f"{name} {number} {form} {dtype}", evaluate(op, sample, form, dtype)
                if isinstance(ours, trainback.Error):
                    report["refused"][case] = str(ours)
                    continue
                report["hashes"][case] = "raises" if isinstance(ours, Exception) else hash_of(ours)
                done.append((case, op, sample, form, dtype, ours, bool(keys) or "rand" in name))
    for library in dispatch._libraries.values():
        library._destroy()
    for case, *rest in done if mode == "compare" else []:
        torch.manual_seed(0)
        if not case.endswith(DIFFERENCES.get(case.split()[0], ())) and (fault := fault_of(*rest)):
            report["faults"][case] = fault
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
