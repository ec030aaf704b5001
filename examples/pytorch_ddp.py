"""DistributedDataParallel with dropout, batch norm and shuffling, recorded by the same four lines.

    torchrun --nproc-per-node 2 pytorch_ddp.py RUN

Kill it at any moment and start it again: it ends with the same weights. With --bad-sample one rank
fails, and `trainback replay RUN -- torchrun ...` names the sample.
"""

import common
import torch
import torch.distributed as dist
from pytorch_cnn import Pictures, make_model
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import trainback


def main() -> None:
    parser = common.options(__doc__, epochs=3)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--bad-sample", type=int)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    trainback.seed(1234 + dist.get_rank())  # Each rank drops other units. DDP copies the weights.
    dataset = Pictures(options.samples, options.bad_sample)
    loader = DataLoader(dataset, batch_size=16, sampler=DistributedSampler(dataset))
    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    run = trainback.Run(options.run, every=options.every)
    run.track(model=model, optimizer=optimizer)
    for x, y in run.steps(loader, epochs=options.epochs):  # It calls the sampler's set_epoch.
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        run.log(loss=loss)

    if dist.get_rank() == 0:
        common.print_weights_hash(model.state_dict().values())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
