"""The models of workloads/ in JAX and Optax, each with one batch of random values."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import lax
from jax import numpy as jnp

RANDOM = np.random.default_rng(0)
Layer = dict[str, jax.Array]


def normal(*shape: int) -> jax.Array:
    return jnp.array(0.05 * RANDOM.standard_normal(shape, np.float32))


def new_layer(*shape: int) -> Layer:
    return {"weight": normal(*shape), "bias": jnp.zeros(shape[-1])}


def new_norm() -> Layer:
    return {"weight": jnp.ones(128), "bias": jnp.zeros(128)}


def linear(x: jax.Array, layer: Layer) -> jax.Array:
    return jnp.matmul(x, layer["weight"]) + layer["bias"]


def layer_norm(x: jax.Array, layer: Layer) -> jax.Array:
    return layer["weight"] * jax.nn.standardize(x) + layer["bias"]


def drop(x: jax.Array, key: jax.Array, kept: float) -> jax.Array:
    return lax.select(jax.random.bernoulli(key, kept, x.shape), x / kept, jnp.zeros_like(x))


def convolve_and_pool(x: jax.Array, layer: Layer) -> jax.Array:
    layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    x = lax.conv_general_dilated(x, layer["weight"], (1, 1), "VALID", dimension_numbers=layouts)
    x = jax.nn.relu(x + layer["bias"])
    return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")


def mlp(weights: Any, images: jax.Array, key: jax.Array) -> jax.Array:
    hidden = jax.nn.relu(linear(lax.collapse(images, 1), weights["hidden"]))
    return linear(drop(hidden, key, 0.9), weights["logits"])


def cnn(weights: Any, images: jax.Array, key: jax.Array) -> jax.Array:
    features = convolve_and_pool(convolve_and_pool(images, weights["first"]), weights["second"])
    return linear(drop(lax.collapse(features, 1), key, 0.5), weights["logits"])


def gpt(weights: Any, tokens: jax.Array, _key: jax.Array) -> jax.Array:
    x = weights["tokens"][tokens] + weights["positions"]
    for block in weights["blocks"]:
        heads = linear(layer_norm(x, block["norm1"]), block["heads"]).reshape(16, 128, 3, 4, 32)
        mixed = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += linear(lax.collapse(mixed, 2), block["merge"])
        wide = jax.nn.gelu(linear(layer_norm(x, block["norm2"]), block["widen"]))
        x += linear(wide, block["narrow"])
    return linear(layer_norm(x, weights["norm"]), weights["logits"])


def new_block() -> dict[str, Layer]:
    sizes = {"heads": (128, 384), "merge": (128, 128), "widen": (128, 512), "narrow": (512, 128)}
    layers = {name: new_layer(*size) for name, size in sizes.items()}
    return layers | {"norm1": new_norm(), "norm2": new_norm()}


def new_weights(name: str) -> Any:
    if name == "mlp":
        return {"hidden": new_layer(784, 128), "logits": new_layer(128, 10)}
    if name == "cnn":
        convolutions = {"first": new_layer(3, 3, 1, 32), "second": new_layer(3, 3, 32, 64)}
        return convolutions | {"logits": new_layer(1600, 10)}
    return {
        "tokens": normal(256, 128),
        "positions": normal(128, 128),
        "blocks": [new_block() for _ in range(4)],
        "norm": new_norm(),
        "logits": new_layer(128, 256),
    }


def on_one_batch(name: str) -> Callable[[], object]:
    """The step returns its new state, which JAX may still be computing."""
    model = {"mlp": mlp, "cnn": cnn, "gpt": gpt}[name]
    if name == "gpt":
        batch = tuple(RANDOM.integers(256, size=(2, 16, 128)))
        optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.001))
    else:
        batch = RANDOM.random((128, 28, 28, 1), np.float32), RANDOM.integers(10, size=128)
        optimizer = optax.adam(0.001)
    batch = jax.device_put(batch)

    def loss(weights: Any, key: jax.Array, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        logits = model(weights, inputs, key)
        return jnp.mean(optax.losses.softmax_cross_entropy_with_integer_labels(logits, labels))

    @jax.jit
    def advance(state: Any, batch: Any) -> Any:
        weights, slots, key = state
        next_key, key = jax.random.split(key)
        change, slots = optimizer.update(jax.grad(loss)(weights, key, *batch), slots, weights)
        return optax.apply_updates(weights, change), slots, next_key

    first = new_weights(name)
    state = first, optimizer.init(first), jax.random.PRNGKey(0)

    def step() -> object:
        nonlocal state
        state = advance(state, batch)
        return state

    return step
