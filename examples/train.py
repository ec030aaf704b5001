"""An ordinary PyTorch script that knows nothing of trainback. The manual debugs it.

One of its 2,000 samples is bad, in the way that --fault chooses.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fault", choices=["shape", "nan", "spike", "none"], default="shape")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--lr", type=float, default=0.01)
args = parser.parse_args()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.dropout, self.head = nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 1)

    def forward(self, x):
        return self.head(self.dropout(self.hidden(x.log()).relu()))


torch.manual_seed(0)
samples = [(x, x.mean(0, keepdim=True)) for x in 0.5 + torch.rand(2000, 16)]
x, y = samples[777]
faulty = {"shape": (x[:12], y), "nan": (-x, y), "spike": (x, y + 30), "none": (x, y)}
samples[777] = faulty[args.fault]

loader = DataLoader(samples, batch_size=16, shuffle=True)
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
for epoch in range(args.epochs):
    for x, y in loader:
        loss = nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
