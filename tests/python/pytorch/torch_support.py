import sys

import torch


def tensor_bits(tensors):
    flat = [it.detach().flatten().clone(memory_format=torch.contiguous_format) for it in tensors]
    raw = [it.as_strided(it.shape, [1]).view(torch.uint8).tolist() for it in flat]
    return [(it.dtype, it.shape, data) for it, data in zip(tensors, raw, strict=True)]


def weights_of(model):
    return tensor_bits(list(model.state_dict().values()))


def torchrun(processes, *words):
    place = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", processes]
    return [sys.executable, "-m", "torch.distributed.run", *place, *words]
