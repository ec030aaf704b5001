"""Unchanged JAX scripts under `trainback record`."""

from jax_scripts import expect_exact, hashes_in, script

import trainback

DATA = """
    import functools, jax, jax.numpy as jnp, optax
    rng = np.random.default_rng(0)
    X = rng.normal(size=(48, 4)).astype("float32")
    Y = X.sum(1, keepdims=True)
"""
OPTAX = """
    params = {"w": jnp.ones((4, 1)), "b": jnp.zeros(1, jnp.bfloat16), "scale": jnp.asarray(1.0)}
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.05))
    opt_state, key, best = tx.init(params), jax.random.key(0), None

    def loss_of(params, x, y, key):
        x = x * jax.random.bernoulli(key, 0.8, x.shape)
        for _ in range(2):
            x = jnp.tanh(x)
        return jnp.mean((x @ params["w"] + params["b"] * params["scale"] - y) ** 2)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params, opt_state, key, x, y):
        key, use = jax.random.split(key)
        loss, grads = jax.value_and_grad(loss_of)(params, x, y, use)
        updates, opt_state = tx.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, key, loss

    for epoch in range(3):
        for rows in rng.permutation(48).reshape(6, 8):
            old = params
            params, opt_state, key, loss = step(params, opt_state, key, X[rows], Y[rows])
            assert old["w"].is_deleted()
            tick()
        best = jax.tree.map(jnp.copy, opt_state)
    kinds = type(old), jax.tree.structure(best), jax.typeof(params["scale"])
    show(jax.tree.leaves((params, best)), *kinds)
"""


def test_an_optax_loop_with_donated_arguments(with_jax, tmp_path):
    killed = expect_exact(with_jax, tmp_path, DATA + OPTAX, True, kills=(11, 6))
    assert "the state is key, opt_state, params, the random generators" in killed.err
    steps = hashes_in(killed.folder)
    assert len({update for *_, update in steps}) == len({it[1] for it in steps}) == len(steps) == 18
    assert trainback.open(killed.folder / "run").tensors(9)["params.w"].shape == (4, 1)
    assert killed.command("replay", "run", "--from", 0)["code"] == 0


def test_a_failure_comes_back_in_one_step(with_jax, tmp_path):
    text = OPTAX.replace("old = params", "rows += 48 * (int(opt_state[1][0].count) == 9)")
    text = text.replace('assert old["w"].is_deleted()', "").replace("type(old), ", "")
    failing = script(with_jax, tmp_path, DATA + text)
    failing.execute("trainback", "record", "--out", "run", "--every", 100, "--", *failing.words)
    assert (tmp_path / "run" / "rewound.tbs").exists(), failing.err
    result = failing.command("replay", "run")
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 0), failing.err


def test_an_nnx_model_with_dropout(with_jax, tmp_path):
    text = """
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)])
            self.dropout, self.out = nnx.Dropout(0.3, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x):
            for layer in self.layers:
                x = layer(x)
            return self.out(self.dropout(x))

    @nnx.jit
    def train_step(model, optimizer, metrics, x, y):
        loss, grads = nnx.value_and_grad(lambda it: jnp.mean((it(x) - y) ** 2))(model)
        metrics.update(loss=loss)
        optimizer.update(model, grads)

    def main():
        model = Model(nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)
        metrics, history = nnx.MultiMetric(loss=nnx.metrics.Average("loss")), []
        model.eval()
        for step in range(16):
            rows = rng.integers(48, size=8)
            train_step(model, optimizer, metrics, X[rows], Y[rows])
            tick()
            if step == 2:
                model.train()
            if step % 5 == 4:
                history.append(metrics.compute()["loss"])
                metrics.reset()
        show([*jax.tree.leaves(nnx.state(model, nnx.Param)), *history])

    main()
    """
    expect_exact(with_jax, tmp_path, DATA + text, True)


def test_train_states_frozen_dicts_and_split_modules(with_jax, tmp_path):
    text = """
    import flax, flax.linen as nn
    from flax import nnx
    from flax.training import train_state

    class State(train_state.TrainState):
        key: jax.Array

    @flax.struct.dataclass
    class Average:
        of: dict
        rate: float = flax.struct.field(pytree_node=False)

    def make(width):
        model = nn.Dense(width)
        first = {"kernel": jnp.ones((4, width)), "bias": jnp.ones(width)}
        params, key = flax.core.freeze({"params": first}), jax.random.PRNGKey(0)
        return State.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.1, 0.9), key=key)

    def update(state, x, y):
        grads = jax.grad(lambda it: jnp.mean((state.apply_fn(it, x) - y) ** 2))(state.params)
        return state.apply_gradients(grads=grads, key=jax.random.split(state.key)[0])

    @jax.jit
    def count(graph, counter):
        rngs = nnx.merge(graph, counter)
        return rngs.noise(), nnx.state(rngs)

    step, states, best = jax.jit(update, donate_argnums=0), [make(1), make(2)], None
    average = Average(jax.tree.map(jnp.copy, states[0].params), 0.9)
    graph, counter = nnx.split(nnx.Rngs(noise=1))
    for turn in range(16):
        _, counter = count(graph, counter)
        states = [step(states[0], X, Y), step(states[1], X, Y)]
        mixed = jax.tree.map(lambda a, b: a + average.rate * b, average.of, states[0].params)
        average = Average(mixed, average.rate / 2)
        if turn == 2:
            best = jax.tree.map(jnp.copy, states[1])
        tick()
    arrays = jax.tree.leaves((states, average, best, counter["noise"]["count"]))
    show([*arrays, best.apply_fn(best.params, X)], type(best.params), average.rate)
    """
    expect_exact(with_jax, tmp_path, DATA + text, True)


def test_a_step_that_the_source_does_not_show_is_found_from_its_new_weights(with_jax, tmp_path):
    text = """
    x = jnp.asarray(X)
    for _ in range(8):
        x = jnp.tanh(x)

    class Learner:
        def __init__(self):
            self.w = jnp.ones((4, 1))

    def twice(w):
        for _ in range(2):
            w = w - 0.1 * slope(w)
        return w

    slope, learner = jax.grad(lambda w: jnp.mean((x @ w - Y) ** 2)), Learner()
    move = jax.jit(twice)
    for epoch in range(4):
        turn = 0
        while turn < 4:
            learner.w, turn = move(learner.w), turn + 1
            tick()
        total = jnp.zeros(4)
        for row in x[:6]:
            total = total + row
    show([learner.w, total])
    """
    killed = expect_exact(with_jax, tmp_path, DATA + text, True)
    assert len(hashes_in(killed.folder)) == 15


def test_explain_names_the_operation_and_no_harmless_one(with_jax, tmp_path):
    text = """
    def loss_of(w, limit):
        masked = jnp.where(w > 100, jnp.log(-w), 0.0)
        return jnp.sum(masked * 0 + w + jnp.sqrt(jnp.maximum(limit - w, 0)))  # here

    @jax.jit
    def step(w, limit):
        loss, grad = jax.value_and_grad(loss_of)(w, limit)
        return optax.apply_updates(w, -0.01 * grad), loss

    w = jnp.ones(3)
    for turn in range(8):
        w, loss = step(w, 9.0 if turn < 5 else w[0])
    print("the script goes on")
    """
    program = script(with_jax, tmp_path, DATA + text)
    assert b"the script goes on" in program.train(True).stdout
    failure = trainback.open(tmp_path / "run").failure
    assert (failure.kind, failure.step) == ("nonfinite", 6)
    lines = (tmp_path / "train.py").read_text().splitlines()
    line = next(at + 1 for at, it in enumerate(lines) if it.endswith("# here"))
    explained = program.command("explain", "run")
    assert f"div at train.py:{line}" == explained["failure"]["where"]
    assert "In step 5, " in program.err and "made the first inf from finite inputs" in program.err


BY_HAND = """
    X[10, 1], w = np.nan, jnp.zeros(4)
    def loss_of(w, x):
        return (x @ w - 1) ** 2
    differentiated = jax.value_and_grad(loss_of)
    @jax.jit
    def step(w, x):
        loss, slope = CALLED(w, x)
        return w - 0.1 * slope, loss
    for at in range(20):
        w, loss = step(w, X[at])
"""


def test_a_descent_by_hand_is_recorded_from_its_first_step(with_jax, tmp_path):
    text = DATA + BY_HAND.replace("CALLED", "jax.value_and_grad(loss_of)")
    program = script(with_jax, tmp_path, text)
    program.train(True)
    assert trainback.open(tmp_path / "run").failure.step == 10
    program.command("explain", "run")
    assert "look for it in the data" in program.err and "No record was" not in program.err


def test_a_loop_that_is_found_late_says_where_step_0_is(with_jax, tmp_path):
    program = script(with_jax, tmp_path, DATA + BY_HAND.replace("CALLED", "differentiated"))
    program.train(True)
    assert "step 0 is its iteration 1," in program.err
    assert trainback.open(tmp_path / "run").failure.step == 9
    program.train(True)
    assert "goes on from step" in program.err and "step 0 is" not in program.err


def test_a_nan_is_not_blamed_on_a_loss_that_was_never_seen(with_jax, tmp_path):
    text = BY_HAND.replace("CALLED", "jax.value_and_grad(loss_of)").replace("w, loss =", "w, _ =")
    program = script(with_jax, tmp_path, DATA + text)
    program.train(True)
    assert "the update of step 10 is nan" in program.err
    assert program.command("replay", "run")["reproduced"] == "identical"
