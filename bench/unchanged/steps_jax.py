"""As steps.py, for the cnn in JAX: with Optax and donated arguments, or with `nnx` in Flax NNX.

It reads the loss only at the end of a turn, so without trainback no step waits for the one before.
"""

import functools
import itertools
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx

sys.path.insert(0, str(Path(__file__).parents[1]))
from thread_time import seconds_beside

TURN = 2


class Cnn(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Conv(1, 32, (3, 3), padding="VALID", rngs=rngs)
        self.second = nnx.Conv(32, 64, (3, 3), padding="VALID", rngs=rngs)
        self.dropout, self.head = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(1600, 10, rngs=rngs)

    def __call__(self, x):
        for layer in (self.first, self.second):
            x = nnx.max_pool(nnx.relu(layer(x)), (2, 2), (2, 2))
        return self.head(self.dropout(x.reshape(-1, 1600)))


def update(model, optimizer, x, y):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(x), y).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


def main(in_place: bool) -> None:
    made = np.random.default_rng(0)
    images, labels = made.random((1280, 28, 28, 1), np.float32), made.integers(10, size=1280)
    model = Cnn(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
    arrays, structure = jax.tree.flatten((model, optimizer))

    @functools.partial(jax.jit, donate_argnums=0)
    def pure_step(arrays, x, y):
        objects = structure.unflatten(arrays)
        loss = update(*objects, x, y)
        return jax.tree.leaves(objects), loss

    nnx_step = nnx.jit(update)
    warming = [*map(jax.numpy.copy, arrays)], images[:128], labels[:128]
    if in_place:
        nnx_step(model, optimizer, *warming[1:]).block_until_ready()
    else:
        pure_step(*warming)[1].block_until_ready()
    frameworks_threads = list(Path("/proc/self/task").iterdir())
    start = time.perf_counter()
    for count in itertools.count(1):
        rows = made.integers(1280, size=128)
        if in_place:
            loss = nnx_step(model, optimizer, images[rows], labels[rows])
        else:
            arrays, loss = pure_step(arrays, images[rows], labels[rows])
        if count % TURN == 0:
            loss.block_until_ready()
            print(time.perf_counter() - start, seconds_beside(frameworks_threads), flush=True)
            if not sys.stdin.readline():
                return
            start = time.perf_counter()


main(sys.argv[2] == "nnx")
