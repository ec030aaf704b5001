"""Unchanged scripts that train on a GPU. TEST_DEVICE=cpu tries most of them out without one."""

import os
import textwrap

DEVICE = os.environ.get("TEST_DEVICE", "cuda")

# `tick()` marks a step, and at the chosen one sends the process a signal.
MARKS = """\
import hashlib, itertools, os, time
_ticks = itertools.count(1)

def tick():
    if str(next(_ticks)) == os.environ.get("STOP_AT"):
        time.sleep(0.5)
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))

def show(*arrays):
    print("result", hashlib.md5(b"".join(it.tobytes() for it in arrays)).hexdigest(), flush=True)

def show_torch(*values):
    held = [it for v in values for it in (v.state_dict().values() if callable(v) else [v])]
    whole = [it.full_tensor() if hasattr(it, "full_tensor") else it for it in held]
    show(*(it.detach().cpu().double().numpy() for it in whole))
"""

TORCH = f"""\
import copy, os, sys
import torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from marks import tick, show_torch as show
device = "{DEVICE}"
torch.set_num_threads(1)
if not os.environ.get("ANY_KERNELS"):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
X, Y = torch.randn(256, 64), torch.randint(10, (256,))

def mlp():
    return nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Dropout(0.2), nn.Linear(512, 10))
"""

JAX = """\
import os
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import functools, jax, jax.numpy as jnp, numpy as np, optax, trainback
if not os.environ.get("ANY_KERNELS"):
    trainback.seed(0)
from marks import tick, show
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(256, 64)).astype("float32"), rng.integers(10, size=256)
"""

_COMPILED = """
    model = mlp().to(device)
    fast, optimizer = torch.compile(model, mode=MODE), torch.optim.Adam(model.parameters())
    for epoch in range(4):
        for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(fast(x.to(device)), y.to(device)).backward()
            optimizer.step()
            tick()
    show(model)
"""

_TRAINER = """
    import transformers
    config = transformers.GPT2Config(vocab_size=96, n_positions=32, n_embd=64, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    if LORA:
        import peft
        model = peft.get_peft_model(model, peft.LoraConfig(lora_dropout=0.1))
    rows = [{"input_ids": it, "labels": it} for it in torch.randint(96, (128, 32))]

    class Ticks(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            tick()

    arguments = transformers.TrainingArguments(
        "out", num_train_epochs=4, gradient_accumulation_steps=2, logging_steps=5, report_to=[],
        save_strategy="no", eval_strategy="epoch", disable_tqdm=True,
        fp16=device == "cuda" and not LORA, bf16=device == "cuda" and LORA)
    transformers.Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows[:8], callbacks=[Ticks()]).train()
    show(model)
"""

_RANKS = """
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group(BACKEND if device == "cuda" else "gloo")
    model = WRAP(mlp().to(device))
    optimizer, data = torch.optim.AdamW(model.parameters()), TensorDataset(X, Y)
    sampler = torch.utils.data.DistributedSampler(data)
    loader = DataLoader(data, 32 // dist.get_world_size(), sampler=sampler)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x.to(device)), y.to(device)).backward()
            optimizer.step()
            tick()
    show(model)
    dist.destroy_process_group()
"""
_DDP = "nn.parallel.DistributedDataParallel"

_TORCH_SCRIPTS = {
    "pinned-workers": """
        model = mlp().to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        loader = DataLoader(TensorDataset(X, Y), 32, shuffle=True, num_workers=2,
                            pin_memory=True, persistent_workers=True)
        total = torch.zeros((), device=device)
        for epoch in range(4):
            for x, y in loader:
                x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
                loss = F.cross_entropy(model(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.detach()
                tick()
        show(model, total)
    """,
    "resnet-fp16": """
        import torchvision
        model = torchvision.models.resnet18(num_classes=10)
        model.to(device, memory_format=torch.channels_last)
        images = torch.randn(256, 3, 32, 32)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=32)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**20, growth_interval=4)
        for epoch in range(4):
            model.train()
            for x, y in DataLoader(TensorDataset(images, Y), 32, shuffle=True):
                with torch.autocast(device, torch.float16):
                    loss = F.cross_entropy(model(x.to(device)), y.to(device))
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                tick()
            model.eval()
            with torch.inference_mode():
                score = model(images[:32].to(device)).mean().item()
        show(model)
    """,
    "attention-bf16": """
        from torch.utils.checkpoint import checkpoint
        layer = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)
        model = nn.ModuleList([nn.Embedding(96, 128), layer, nn.Linear(128, 96)]).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        text = torch.randint(96, (9000,), device=device)
        for step in range(32):
            starts = torch.randint(8000, (4, 1), device=device)
            rows = text[starts + torch.arange(257, device=device)]
            with torch.autocast(device, torch.bfloat16):
                hidden = checkpoint(model[1], model[0](rows[:, :-1]), use_reentrant=False)
                loss = F.cross_entropy(model[2](hidden).flatten(0, 1), rows[:, 1:].flatten())
            loss.backward()
            if step % 4 == 3:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            tick()
        show(model)
    """,
    "lstm": """
        model = nn.LSTM(64, 64, 2, dropout=0.5).to(device)
        optimizer, hidden = torch.optim.RMSprop(model.parameters()), None
        for epoch in range(4):
            for x in X.to(device).view(8, 8, 4, 64):
                y, hidden = model(F.dropout(x), hidden)
                optimizer.zero_grad()
                y.square().mean().backward()
                optimizer.step()
                hidden = tuple(it.detach() for it in hidden)
                tick()
        show(model)
    """,
    "compiled": _COMPILED.replace("MODE", "None"),
    "compiled-graphs": _COMPILED.replace("MODE", "'reduce-overhead'"),
    "captured-step": """
        model = mlp().to(device)
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)
        inputs, labels = X[:32].to(device), Y[:32].to(device)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                optimizer.zero_grad()
                F.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            loss = F.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
        for epoch in range(4):
            for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):  # --loop
                inputs.copy_(x)
                labels.copy_(y)
                graph.replay()
                tick()
        show(model)
    """,
    "captured-in-the-loop": """
        model, graph = mlp().to(device), None
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)
        inputs, labels = X[:32].to(device), Y[:32].to(device)
        torch.cuda.set_stream(torch.cuda.Stream())
        torch.cuda.synchronize()

        def train():
            F.cross_entropy(model(inputs), labels).backward()
            optimizer.step()

        for step in range(32):
            inputs.copy_(X[step:step + 32])
            if step < 3:
                train()
                optimizer.zero_grad()
            else:
                if graph is None:
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph):
                        train()
                graph.replay()
            tick()
        show(model)
    """,
    "graphed-module": """
        model = mlp().to(device)
        optimizer = torch.optim.Adam(model.parameters())
        model = torch.cuda.make_graphed_callables(model, (X[:32].to(device),))
        for epoch in range(4):
            for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):
                optimizer.zero_grad()
                F.cross_entropy(model(x.to(device)), y.to(device)).backward()
                optimizer.step()
                tick()
        show(model)
    """,
    "own-generator": """
        torch.set_default_device(device)
        model, noise = mlp(), torch.Generator(device).manual_seed(5)
        average, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters())
        X, Y, seen = X.to(device), Y.to(device), torch.zeros(1 << 20)
        for epoch in range(4):
            for rows in torch.randperm(256).split(32):
                x = X[rows] + torch.randn(32, 64, generator=noise)
                optimizer.zero_grad()
                F.cross_entropy(model(x), Y[rows]).backward()
                optimizer.step()
                seen[rows] += x[:, 0]
                for mean, weight in zip(average.parameters(), model.parameters()):
                    mean.data.lerp_(weight.data, 0.1)
                tick()
        show(model, average, seen)
    """,
    "side-stream": """
        model, stream = mlp().to(device), torch.cuda.Stream()
        optimizer, data = torch.optim.Adam(model.parameters()), TensorDataset(X, Y)
        torch.cuda.synchronize()
        for epoch in range(4):
            for x, y in DataLoader(data, 32, shuffle=True, pin_memory=True):
                with torch.cuda.stream(stream):
                    x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
                    torch.cuda._sleep(100_000_000)  # The host gets far ahead of this stream.
                    optimizer.zero_grad()
                    F.cross_entropy(model(x), y).backward()
                    optimizer.step()
                tick()
        torch.cuda.synchronize()
        show(model)
    """,
    "late-first-use": """
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        for epoch in range(4):
            for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):
                model.to(device)
                optimizer.zero_grad()
                F.cross_entropy(model(x.to(device)), y.to(device)).backward()
                optimizer.step()
                tick()
        show(model)
    """,
    "moved-each-epoch": """
        def train(model, optimizer):
            model.to(device)
            for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):
                optimizer.zero_grad()
                F.cross_entropy(model(x.to(device)), y.to(device)).backward()
                optimizer.step()
                tick()

        model = mlp()
        adam = torch.optim.Adam(model.parameters())
        for epoch in range(4):
            train(model, adam)
        show(model)
    """,
    "folds": """
        scores = []
        for fold in range(2):
            model = mlp().to(device)
            optimizer = torch.optim.Adam(model.parameters())
            for epoch in range(2):
                for x, y in DataLoader(TensorDataset(X, Y), 32, shuffle=True):
                    optimizer.zero_grad()
                    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
                    optimizer.step()
                    tick()
            scores.append(model(X.to(device)).mean().detach())
        show(model, *scores)
    """,
    "accelerate": """
        from accelerate import Accelerator
        precision = "fp16" if device == "cuda" else "no"
        accelerator = Accelerator(mixed_precision=precision, gradient_accumulation_steps=2)
        model, loader = mlp(), DataLoader(TensorDataset(X, Y), 32, shuffle=True)
        optimizer = torch.optim.AdamW(model.parameters())
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for epoch in range(4):
            for x, y in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(F.cross_entropy(model(x), y))
                    optimizer.step()
                    optimizer.zero_grad()
                tick()
        show(model)
    """,
    "trainer-fp16": _TRAINER.replace("LORA", "False"),
    "trainer-lora": _TRAINER.replace("LORA", "True"),
    "lightning": """
        import lightning, torchmetrics
        from lightning.fabric.plugins.environments import LightningEnvironment

        class Classifier(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net, self.accuracy = mlp(), torchmetrics.Accuracy("multiclass", num_classes=10)

            def training_step(self, batch, _):
                tick()
                self.accuracy(logits := self.net(batch[0]), batch[1])
                self.log("accuracy", self.accuracy, on_epoch=True)
                return F.cross_entropy(logits, batch[1])

            def validation_step(self, batch, _):
                self.log("loss", F.cross_entropy(self.net(batch[0]), batch[1]))

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        model, data = Classifier(), TensorDataset(X, Y)
        trainer = lightning.Trainer(
            max_epochs=4, precision="16-mixed", logger=False, enable_progress_bar=False,
            deterministic=True, plugins=LightningEnvironment())
        trainer.fit(model, DataLoader(data, 32, shuffle=True), DataLoader(data, 128))
        show(model)
    """,
    "ddp-nccl": _RANKS.replace("BACKEND", "'nccl'").replace("WRAP", _DDP),
    "fsdp-nccl": _RANKS.replace("BACKEND", "'nccl'").replace("WRAP", "fully_shard"),
    "ddp-gloo": _RANKS.replace("BACKEND", "'gloo'").replace("WRAP", _DDP),
}

_JAX_SCRIPTS = {
    "optax": """
        key, optimizer = jax.random.key(0), optax.adam(1e-2)
        params = [jax.random.normal(key, shape) / 9 for shape in [(64, 512), (512, 10)]]
        slots = optimizer.init(params)

        @functools.partial(jax.jit, donate_argnums=(0, 1))
        def update(params, slots, key, x, y):
            def loss_of(it):
                hidden = jax.nn.relu(x @ it[0]) * jax.random.bernoulli(key, 0.8, (32, 512))
                return optax.softmax_cross_entropy_with_integer_labels(hidden @ it[1], y).mean()
            loss, grads = jax.value_and_grad(loss_of)(params)
            updates, slots = optimizer.update(grads, slots)
            return optax.apply_updates(params, updates), slots, loss

        for epoch in range(4):
            for rows in rng.permutation(256).reshape(8, 32):
                key, own = jax.random.split(key)
                params, slots, loss = update(params, slots, own, X[rows], Y[rows])
                tick()
        show(*map(np.asarray, params))
    """,
    "nnx": """
        from flax import nnx
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(
            nnx.Conv(1, 32, (3, 3), rngs=rngs), nnx.BatchNorm(32, rngs=rngs), nnx.relu,
            nnx.Dropout(0.1, rngs=rngs), nnx.Conv(32, 10, (8, 8), padding="VALID", rngs=rngs))
        optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)

        @nnx.jit
        def update(model, optimizer, x, y):
            def loss_of(it):
                logits = it(x.reshape(-1, 8, 8, 1))[:, 0, 0]
                return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
            loss, grads = nnx.value_and_grad(loss_of)(model)
            optimizer.update(model, grads)
            return loss

        for epoch in range(4):
            for rows in rng.permutation(256).reshape(8, 32):
                loss = update(model, optimizer, X[rows], Y[rows])
                tick()
        show(*map(np.asarray, jax.tree.leaves(nnx.state(model, nnx.Param))))
    """,
}

_OTHERS = {
    # The first argument is the fault of sample 77.
    "faulty": TORCH
    + textwrap.dedent("""
        fault, X = sys.argv[1], X.abs()
        X[77, 3], Y[77] = -1.0 if fault == "nan" else 1.0, 10 if fault == "label" else 0
        X[77, 4] = 1e9 if fault == "memory" else 1.0
        model = mlp().to(device)
        optimizer = torch.optim.Adam(model.parameters())
        for x, y in DataLoader(TensorDataset(X, Y), 4):
            torch.empty(int(x[:, 4].max()) * 1000, device=device)
            loss = F.cross_entropy(model(x.to(device).log()), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        show(model)
    """),
    # Atomic additions give other bits each time.
    "scattering": TORCH
    + textwrap.dedent("""
        model = nn.Linear(64, 64).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)
        for step in range(32):
            x = torch.randn(20000, 64).to(device)
            sums = torch.zeros(8, 64, device=device).index_add(0, (x[:, 0] > 0).long(), model(x))
            optimizer.zero_grad()
            (sums.square().mean() / 1e4).backward()
            optimizer.step()
            tick()
        show(model)
    """),
    "scattering-jax": JAX
    + textwrap.dedent("""
        @jax.jit
        @jax.value_and_grad
        def gradient_of(w, x):
            return jnp.square(jax.ops.segment_sum(x @ w, (x[:, 0] > 0) * 1, 8)).mean() / 1e4

        w = jnp.eye(64)
        for step in range(32):
            loss, gradient = gradient_of(w, rng.normal(size=(20000, 64)).astype("float32"))
            w = w - 1e-2 * gradient
            tick()
        show(np.asarray(w))
    """),
}

EXACT = {name: TORCH + textwrap.dedent(it) for name, it in _TORCH_SCRIPTS.items()}
EXACT |= {name: JAX + textwrap.dedent(it) for name, it in _JAX_SCRIPTS.items()}
RANKS = {"ddp-nccl": 1, "fsdp-nccl": 1, "ddp-gloo": 2}  # NCCL takes one rank for each GPU.


def write(folder, name):
    folder.mkdir(exist_ok=True)
    (folder / "marks.py").write_text(MARKS)
    (folder / "train.py").write_text((EXACT | _OTHERS)[name])
