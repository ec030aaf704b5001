"""JAX through a Run."""

from jax_scripts import expect_exact, result_of, script
from manual import blocks

import trainback

START = """
    import trainback, jax, jax.numpy as jnp, optax
    X = np.random.default_rng(0).normal(size=(6, 8, 4)).astype("float32")
"""


def test_pytrees_come_back_with_their_types(with_jax, tmp_path):
    text = """
    import flax
    from flax import nnx
    from flax.training.train_state import TrainState

    first = {"w": jnp.ones((4, 2)), "b": jnp.zeros(2, jnp.bfloat16)}
    params = flax.core.freeze(jax.tree.map(jnp.copy, first))
    model = nnx.Sequential(nnx.Linear(4, 4, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1)))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    sums = {"loss": jnp.asarray(0.0)}
    held = {"average": first, "sums": sums, "key": jax.random.key(0, impl="rbg")}
    train = TrainState.create(apply_fn=jnp.dot, params=params, tx=optax.adam(0.1))

    def step(train, x):
        loss_of = lambda it: jnp.mean((train.apply_fn(x, it["w"]) + it["b"]) ** 2)
        loss, grads = jax.value_and_grad(loss_of)(train.params)
        return train.apply_gradients(grads=grads), loss

    @nnx.jit
    def nnx_step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda it: jnp.mean(it(x) ** 2))(model))

    step, run = jax.jit(step, donate_argnums=0), trainback.Run(os.environ["RUN"], every=3)
    run.track(model=model, optimizer=optimizer)
    state = run.track(train=train, held=held, slow=first, count=jnp.asarray(0))
    for x in run.steps(jnp.asarray(X), epochs=3):
        state.train, loss = step(state.train, x)
        nnx_step(model, optimizer, x)
        held["average"] = jax.tree.map(jnp.add, held["average"], state.train.params.unfreeze())
        held["key"] = jax.random.split(held["key"])[0]
        state.slow, state.count = jax.tree.map(lambda it: it / 2, state.slow), state.count + 1
        sums["loss"] += 0.5
        if run.step == 4:
            model.eval()
        run.log(loss=loss)
        tick()
    held["key"], kind = jax.random.key_data(held["key"]), held["key"].dtype
    values = state.train, held, first, state.slow, state.count, sums, nnx.state(model, nnx.Param)
    types = [jax.typeof(it) for it in jax.tree.leaves(values)]
    nodes = type(state.train.params), type(state.train.opt_state[0])
    show(jax.tree.leaves(values), kind, types, *nodes)
    """
    killed = expect_exact(with_jax, tmp_path, START + text, False)
    assert "float32[], weak_type=True" in result_of(killed.train(False))
    run = trainback.open(killed.folder / "run")
    assert {"train/params/w", "model/layers/0/kernel"} <= run.tensors().keys()
    assert len({it.update for it in run.journal()}) == 18


def test_shardings_come_back_and_other_shapes_or_devices_are_named(with_jax, tmp_path):
    text = """
    jax.config.update("jax_num_cpu_devices", int(os.environ.get("DEVICES", 2)))
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    w = jax.device_put(jnp.ones(int(os.environ.get("WIDTH", 4))), sharding)
    run = trainback.Run(os.environ["RUN"], every=2)
    state = run.track(w=w)
    for _ in run.steps(range(int(os.environ.get("STEPS", 4)))):
        state.w = state.w * 2
    show([state.w], state.w.sharding == sharding, state.w.tolist())
    """
    program = script(with_jax, tmp_path, START + text)
    program.train(False)
    assert program.train(False, STEPS=6, DEVICES=1).returncode == 1
    assert "an array on cpu:1, and JAX has no such device here" in program.err
    assert program.train(False, STEPS=6, DEVICES=2, WIDTH=6).returncode == 1
    assert "w/shapes was float32[4] and is now float32[6]" in program.err
    assert result_of(program.train(False, STEPS=6, WIDTH=4)).endswith(f"True {[64.0] * 4}")


def test_a_restart_stops_if_the_run_was_not_given_the_new_values(with_jax, tmp_path):
    text = """
    params = {"w": jnp.ones(4)}
    run = trainback.Run(os.environ["RUN"], every=3)
    run.track(params=params)
    for x in run.steps(X, epochs=2):
        params = {"w": params["w"] + x[0]}
        tick()
    """
    program = script(with_jax, tmp_path, START + text)
    program.train(False, KILL_AT=11)
    assert program.train(False, KILL_AT=0).returncode == 1
    assert "`params` has been bound to a new object" in program.err


def test_the_page_on_jax(with_jax, tmp_path):
    (text,) = blocks("docs/jax.md", "python")
    program = script(with_jax, tmp_path, text)
    assert program.execute(*program.words).returncode == 0
    losses = [it.loss for it in trainback.open(tmp_path / "runs/a").journal()]
    assert len(losses) == 30 and losses[-1] != losses[0]
