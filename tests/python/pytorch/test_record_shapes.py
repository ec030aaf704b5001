"""Unchanged scripts of many shapes end on their own bits under `record`, killed or not."""

import pytest
from recorded import expect_exact

import trainback

SETUP = """
X = torch.randn(48, 4); Y = X.sum(1, keepdim=True)
class Noisy(Dataset):
    def __len__(self): return len(X)
    def __getitem__(self, at):
        return X[at] + torch.randn(4) * random.random() + np.random.rand(), Y[at]
def net(): return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
def loss_of(model, x, y): return (model(x) - y).pow(2).mean()
model = net()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = DataLoader(Noisy(), 4, shuffle=True)
def step(x, y):
    loss = loss_of(model, x, y)
    optimizer.zero_grad(); loss.backward(); optimizer.step(); tick()
    return loss.item()
"""

SHAPES = {
    "a prefetched batch, and the best checkpoint saved before the steps": """
def get_batch():
    at = torch.randint(48, (4,))
    return X[at], Y[at]
x, y = get_batch()
count, best, before = 0, 1e9, time.time()
while True:
    for group in optimizer.param_groups:
        group["lr"] = 0.01 / (1 + count)
    if count % 7 == 0 and (score := loss_of(model, *get_batch()).item()) < best:
        best = score
        open("best", "w").write(f"{count} {best}")
    for micro in range(2):
        loss = loss_of(model, x, y)
        x, y = get_batch()
        loss.backward()
    optimizer.step(); optimizer.zero_grad(); tick()
    took, before = time.time() - before, time.time()
    count += 1
    if count > 40:
        break
show(model, best)
""",
    "functions, meters, a schedule and accumulation": """
class Meter:
    __slots__ = ("sum", "count")
    def __init__(self): self.sum = self.count = 0
    def update(self, value): self.sum += value; self.count += 1
best = float("inf")
def train(epoch):
    meter = Meter()
    for i, (x, y) in enumerate(loader, 1):
        loss = loss_of(model, x, y)
        loss.backward(); meter.update(loss.item()); tick()
        if i % 5 == 0:
            optimizer.step(); optimizer.zero_grad()
    return meter.sum / meter.count
def main():
    global best
    scheduler, history = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), {"loss": []}
    for epoch in range(4):
        history["loss"].append(train(epoch))
        with torch.no_grad():
            score = sum(loss_of(model, *it).item() for it in loader)
        scheduler.step()
        if score < best:
            best = score
            open("best", "w").write(f"{epoch} {best}")
    show(model, history, best)
main()
""",
    "two optimizers, with workers under zip and tqdm": """
from tqdm import tqdm
critic = net(); other = torch.optim.SGD(critic.parameters(), 0.01, momentum=0.9)
first, second = (DataLoader(Noisy(), 4, shuffle=True, num_workers=it) for it in (2, 0))
for epoch in range(3):
    bar = tqdm(enumerate(zip(first, second)), total=12)
    for i, ((x, y), (u, v)) in bar:
        other.zero_grad(); loss_of(critic, u, v * i / 12).backward(); other.step()
        bar.set_description(f"{step(x, y + critic(x).detach()):.2f}")
show(model, critic)
""",
    "a hidden state, steps by hand, and a rate in a variable": """
model, rate, best = nn.LSTM(4, 1), 0.5, None
def train():
    hidden, total = None, 0.0
    for number, at in enumerate(range(0, 48, 4)):
        output, hidden = model(X[at : at + 4], hidden and tuple(it.detach() for it in hidden))
        loss = (output - Y[at : at + 4]).pow(2).mean()
        model.zero_grad(); loss.backward()
        for weight in model.parameters():
            weight.data.add_(weight.grad, alpha=-rate)
        total += loss.item(); tick()
    return total
try:
    for epoch in range(4):
        total = train()
        rate /= 2
except KeyboardInterrupt:
    pass
show(model, total)
""",
    "rollouts in environments, and minibatches": """
class Walk:
    def __init__(self, seed): self.random, self.at = np.random.default_rng(seed), np.zeros(4)
    def reset(self): self.at = self.random.normal(size=4); return self.at
    def step(self, push):
        self.at += push + self.random.normal(size=4)
        return self.reset() if abs(self.at[0]) > 3 else self.at
walks = [Walk(it) for it in range(2)]
seen, rewards, frames = torch.zeros(6, 2, 4), torch.zeros(6, 2), 0
for iteration in range(8):
    for t in range(6):
        frames += 2
        push = model(seen[t - 1]).sum().item() / 99
        seen[t] = torch.tensor(np.array([it.step(push) for it in walks]))
        rewards[t] = seen[t].sum(1)
        print("frame", frames)
    flat, order = seen.reshape(-1, 4), np.arange(12)
    for epoch in range(2):
        np.random.shuffle(order)
        for start in range(0, 12, 4):
            rows = order[start : start + 4]
            step(flat[rows], rewards.reshape(-1, 1)[rows])
show(model, frames)
""",
    "a replay buffer, a target network, and episodes that end by break": """
from collections import deque, namedtuple
Move = namedtuple("Transition", "state reward after")
class Agent:
    def __init__(self):
        self.memory, self.target, self.steps = deque(maxlen=200), copy.deepcopy(model), 0
    def remember(self, *move): self.memory.append(Move(*move))
    def learn(self):
        self.steps += 1
        moves = random.sample(self.memory, 4)
        x = torch.stack([it.state for it in moves])
        rewards = torch.tensor([[it.reward + (it.after is None)] for it in moves])
        step(x, rewards + self.target(x).detach())
        if self.steps % 6 == 0:
            self.target.load_state_dict(model.state_dict())
agent, lengths = Agent(), []
for _ in range(190):
    agent.remember(torch.randn(4), random.random(), None if random.random() < 0.3 else np.ones(2))
for episode in range(9):
    for t in itertools.count():
        agent.remember(torch.randn(4), random.random(), np.random.rand(2))
        agent.learn()
        if t > 2 and random.random() < 0.5:
            lengths.append(t)
            break
show(model, lengths)
""",
    "next() of a loader that is begun again": """
batches, count = iter(loader), 0
while count < 40:
    try:
        x, y = next(batches)
    except StopIteration:
        batches = iter(loader)
        x, y = next(batches)
    step(x, y); count += 1
else:
    count = -1
show(model, count)
""",
    "an endless generator in a trainer, with micro-steps": """
def cycle(data):
    while True:
        for batch in data:
            yield batch
class Trainer:
    def __init__(self):
        self.data, self.step = cycle(DataLoader(Noisy(), 4, shuffle=True, num_workers=1)), 0
        self.sample = next(self.data)
    def train(self):
        while self.step < 40:
            for _ in range(2):
                loss_of(model, *next(self.data)).backward()
            optimizer.step(); optimizer.zero_grad(); tick()
            self.step += 1
Trainer().train()
show(model)
""",
    "generators that shuffle by themselves, and yield from": """
def shuffled(size):
    order = np.random.permutation(48)
    for start in range(0, 48, size):
        rows = order[start : start + size]
        batch = X[rows] + torch.randn(1), Y[rows]
        yield batch
def both():
    yield from shuffled(8)
    yield from loader
for epoch in range(3):
    for i, (x, y) in enumerate(both()):
        step(x * i / 9, y)
show(model)
""",
    "batches drawn in the header, and a list shuffled in place": """
pairs = [(X[at % 48 : at % 48 + 1], Y[at % 48 : at % 48 + 1]) for at in range(200)]
for epoch in range(3):
    random.shuffle(pairs)
    for rows in torch.randperm(48).split(8):
        step(X[rows], Y[rows])
    for x, y in ((x * 2, y) for x, y in pairs[:7]):
        step(x, y)
show(model)
""",
    "itertools around a loader": """
endless = itertools.cycle(loader)
for epoch in range(4):
    for number, (x, y) in zip(range(5), endless):
        step(x, y)
    for x, y in itertools.islice(itertools.chain(loader, loader), 6):
        step(x, y)
show(model)
""",
    "a library's iterator, which is read again": """
import csv, heapq
open("rows.csv", "w").write("".join(f"{at},{at % 7}\\n" for at in range(12)))
for epoch in heapq.merge(range(2), range(2)):
    with open("rows.csv") as file:
        for a, b in csv.reader(file):
            step(X[int(a) :][:4], Y[int(b) :][:4])
show(model)
""",
    "phases, with a file and a new optimizer between them": """
def fit(epochs):
    for epoch in range(epochs):
        for x, y in loader:
            loss = step(x, y)
    return loss, epochs
first, _ = fit(1)
open("best", "w").write(str([it.sum().item() for it in model.parameters()]))
model[0].requires_grad_(False)
optimizer = torch.optim.SGD(model[2].parameters(), 0.01, momentum=0.9)
second, _ = fit(3)
show(model, first, second)
""",
    "folds that each make a model, and keep it": """
def fold(number, rows):
    global model, optimizer
    model = net()
    model[2] = nn.Linear(8, 1, bias=False)
    optimizer = torch.optim.AdamW(model.parameters())
    own = DataLoader(torch.utils.data.Subset(Noisy(), rows), 4, shuffle=True)
    for epoch in range(2):
        for x, y in own:
            step(x, y)
    return model
models = []
for number in range(4):
    rows = np.random.permutation(48)[:20].tolist()
    models.append(fold(number, rows))
show(models)
""",
    "a copy of the best model, a state_dict that is no copy, and a switch of optimizers": """
best, best_model, alias = 1e9, None, None
average = {k: it.clone() for k, it in model.state_dict().items()}
for epoch in range(4):
    if epoch == 1:
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.5)
    total = 0
    for x, y in loader:
        total += step(x, y)
        for name, weight in model.state_dict().items():
            average[name].lerp_(weight, 0.1)
    if epoch == 0:
        best, best_model, alias = total, copy.deepcopy(model), model.state_dict()
show(model, best_model, alias, average)
""",
    "closures, class attributes, a module's own counter and a large table": """
class Counted(nn.Module):
    calls = 0
    def __init__(self): super().__init__(); self.inner, self.heat = net(), 1.0
    def forward(self, x):
        Counted.calls += 1
        self.heat *= 0.99
        return self.inner(x) * self.heat + Counted.calls / 100
def counter():
    count = 0
    def bump():
        nonlocal count
        count += 1
        return count
    return bump
def note(table, at): table[at] += 1
bump, model, visits = counter(), Counted(), np.zeros(400_000)
optimizer = torch.optim.Adam(model.parameters())
rows = [{"seen": 0} for _ in range(300)]
for epoch in range(4):
    for x, y in loader:
        note(visits, random.randrange(400_000))
        rows[random.randrange(300)]["seen"] += 1
        step(x, y * bump())
        optimizer.calls = getattr(optimizer, "calls", 0) + 1
        model.inner[0].bias.seen = getattr(model.inner[0].bias, "seen", 0) + x.sum()
show(model, visits, rows, optimizer.calls, model.inner[0].bias.seen)
""",
    "a group that is added, and a new head between two phases": """
optimizer = torch.optim.Adam(model[2].parameters())
for epoch in range(2):
    for x, y in loader:
        step(x, y)
    if epoch == 0:
        optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.1})
model[2] = nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 1))
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(2):
    for x, y in loader:
        step(x, y)
show(model)
""",
    "loops in a function that is compiled whole": """
def halves(x):
    for _ in range(2):
        yield x / 2
def smooth(x):
    turn = 0
    while turn < 2:
        x, turn = torch.tanh(x), turn + 1
    for half in halves(x):
        x = torch.sin(x + half)
    return x
compiled = torch.compile(smooth, backend="eager", fullgraph=True)
for epoch in range(4):
    for x, y in loader:
        step(compiled(x), y)
show(model)
""",
    "metrics, a text in memory, and a sampler's weights that the steps set": """
import io, torchmetrics
sampler = torch.utils.data.WeightedRandomSampler(torch.ones(48), 48)
mean, text = torchmetrics.MeanMetric(), io.StringIO()
weighted = DataLoader(TensorDataset(X, Y, torch.arange(48)), 4, sampler=sampler)
for epoch in range(4):
    for x, y, rows in weighted:
        mean.update(loss := step(x, y))
        sampler.weights[rows] = loss**3
    print(mean.compute(), file=text)
show(model, text.getvalue())
""",
    "an update that the source does not show": """
learn = getattr(optimizer, "st" + "ep")
def run():
    for epoch in range(4):
        for x, y in loader:
            optimizer.zero_grad(); loss_of(model, x, y).backward(); learn(); tick()
run()
show(model)
""",
    "persistent workers for training and validation": """
options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
own, held_out = DataLoader(Noisy(), 4, **options), DataLoader(Noisy(), 4, **options)
scores = []
for epoch in range(4):
    for x, y in own:
        step(x, y)
    for x, y in held_out:
        scores.append(loss_of(model, x, y).item())
show(model, scores)
""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_script_ends_on_its_own_bits(tmp_path, shape):
    text = SETUP + SHAPES[shape]
    whole, _ = expect_exact(tmp_path, text, (8, 12, 13, 12), ["best"] * ('"best"' in text))
    steps = len(list(trainback.open(tmp_path / "whole" / "run").journal()))
    assert steps == whole.ticks - ("does not show" in shape)
