"""TensorFlow's own loops, unchanged under `trainback record`."""

import pytest
from tf_scripts import expect_exact, line_of, whole_text
from warm import Warm

import trainback

# As in TensorFlow's guides: variables are made at the first call, in the middle of training.
CORE = """
    tf.random.set_seed(1)
    class Dense(tf.Module):
        def __init__(self, size):
            self.size, self.built = size, False
        def __call__(self, x):
            if not self.built:
                self.w = tf.Variable(tf.random.normal([x.shape[-1], self.size]), name="w")
                self.built = True
            return tf.nn.dropout(x, 0.2) @ self.w
    class Momentum:
        def __init__(self):
            self.slots = []
        def apply_gradients(self, gradients, variables):
            if not self.slots:
                self.slots += [tf.Variable(tf.zeros(it.shape)) for it in variables]
            for slot, gradient, variable in zip(self.slots, gradients, variables):
                variable.assign_sub(0.01 * slot.assign(0.9 * slot + gradient))
    class Model(tf.Module):
        def __init__(self):
            self.layers = [Dense(4), Dense(1)]
        def __call__(self, x):
            return self.layers[1](tf.tanh(self.layers[0](x)))
    def make_step(model):
        optimizer = Momentum()
        @COMPILE
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x + 0.1 * tf.random.normal(x.shape, seed=3)) - y) ** 2)
            optimizer.apply_gradients(tape.gradient(loss, model.variables), model.variables)
            return loss
        return step
    model = Model()
    step, losses = make_step(model), []
    shift, ema = tf.Variable(0.0), tf.train.ExponentialMovingAverage(0.9)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "saved", 2)
    for epoch in range(3):
        order = tf.random.shuffle(tf.range(40)).numpy()
        for at in range(0, 40, 9):
            losses.append(step(X[order[at : at + 9]], Y[order[at : at + 9]]))
            shift.assign_add(losses[-1])
            ema.apply([shift])
            tick()
        last = manager.save()
    show(*model.variables, losses, last, ema.average(shift))
"""
SESSION = """
    tf = tf.compat.v1
    tf.disable_v2_behavior()
    tf.set_random_seed(1)
    x, y = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.float32, [None, 1])
    weight = tf.get_variable("weight", [6, 1])
    loss = tf.losses.mean_squared_error(y, tf.matmul(tf.nn.dropout(x, rate=0.2), weight))
    mean, count_in = tf.metrics.mean(loss)
    train = tf.train.AdamOptimizer(0.01).minimize(loss, tf.train.get_or_create_global_step())
    saver = tf.train.Saver()
    with tf.Session() as sess:
        sess.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        sess.graph.finalize()
        for epoch in range(3):
            for at in range(0, 40, 8):
                sess.run([train, loss], {x: X[at : at + 8], y: Y[at : at + 8]})
                tick()
            sess.run(count_in, {x: X, y: Y})
            saver.save(sess, "./saved", epoch)
        show(*sess.run([weight, mean]))
"""
SCRIPTS = {
    "function": CORE.replace("COMPILE", "tf.function"),
    "eager": CORE.replace("COMPILE", "(lambda it: it)"),
    "session": SESSION,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_killed_loop_ends_on_its_plain_bits(name, tf_python, plain_python, tmp_path):
    expected = plain_python(tmp_path / "plain", whole_text(SCRIPTS[name]))
    script, run = expect_exact(tf_python, tmp_path, SCRIPTS[name], expected)
    losses = [it.loss for it in run.journal()]
    assert len(set(losses)) == 15
    assert script.command("replay", "run", "--from", 6)["code"] == 0, script.err


def test_a_script_without_seeds_replays(tf_python, tmp_path):
    text = SCRIPTS["function"].replace("tf.random.set_seed(1)", "")
    script = Warm(tf_python, tmp_path, whole_text(text))
    assert script.train(under_record=True).returncode == 0
    assert script.command("replay", "run", "--from", 0)["code"] == 0, script.err


FAILURES = """
    import trainback
    def fit(rows):
        return tf.reshape(rows, [2, 3])  # the line
    def tape(): fit(tf.ones(5))
    def graph(): tf.function(fit, input_signature=[tf.TensorSpec([None])])(tf.ones(5))
    def tracing(): tf.function(lambda it: fit(it))(tf.ones(5))
    def data(): list(tf.data.Dataset.range(5, 6).map(lambda it: fit(tf.ones([it])), 2).batch(2))
    def session():
        with tf.Graph().as_default():
            given = tf.compat.v1.placeholder(tf.float32)
            tf.compat.v1.Session().run(fit(given), {given: np.ones(5)})
    for step in (tape, graph, tracing, data, session):
        try:
            with trainback.Run(step.__name__) as run:
                for _ in run.steps(range(2)):
                    step()
        except (ValueError, tf.errors.InvalidArgumentError):
            pass
"""


def test_a_failure_has_the_scripts_line_and_one_line_of_cause(tf_python, tmp_path):
    script = Warm(tf_python, tmp_path, whole_text(FAILURES))
    assert script.execute(*script.words).returncode == 0
    cause = "Input to reshape is a tensor with 5 values, but the requested shape has 6"
    for name in ("tape", "graph", "tracing", "data", "session"):
        failure = trainback.open(tmp_path / name).failure
        assert failure.where == f"train.py:{line_of(FAILURES, '# the line')} in fit", name
        if name == "tracing":
            assert failure.message.startswith("ValueError: Cannot reshape a tensor with 5 elements")
        else:
            assert failure.message == f"InvalidArgumentError: {cause}"


BAD_LABEL = """
    import KERAS as keras
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dense(2)
    model, optimizer = keras.Sequential([keras.Input([6]), *layers]), keras.optimizers.Adam()
    seen, labels = tf.Variable(0, trainable=False), np.where(np.arange(40) == 29, 7, 1)
    @tf.function
    def step(x, y):
        seen.assign_add(1)
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    for x, y in tf.data.Dataset.from_tensor_slices((X, labels)).batch(4):
        step(x, y)
"""


@pytest.mark.parametrize("keras", ["keras", "tf_keras"])
def test_a_failing_graph_takes_one_step_although_it_has_set_variables(tf_python, tmp_path, keras):
    script = Warm(tf_python, tmp_path, whole_text(BAD_LABEL.replace("KERAS", keras)))
    script.execute("trainback", "record", "--out", "run", "--every", 1000, "--", *script.words)
    result = script.command("replay", "run")
    found = result["reproduced"], result["step"], result["verified_steps"]
    assert found == ("identical", 7, 0), script.err


@pytest.mark.parametrize("keras", ["keras", "tf_keras"])
def test_a_failing_fit_takes_one_step_although_it_has_set_metrics(tf_python, tmp_path, keras):
    text = BAD_LABEL.replace("KERAS", keras).partition("    @tf.function")[0]
    text += """
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    model.fit(X, labels, batch_size=4, shuffle=False, verbose=0)
    """
    script = Warm(tf_python, tmp_path, whole_text(text))
    script.execute("trainback", "record", "--out", "run", "--every", 1000, "--", *script.words)
    result = script.command("replay", "run")
    found = result["reproduced"], result["step"], result["verified_steps"]
    assert found == ("identical", 7, 0), script.err


def test_several_replicas_are_refused_by_name(tf_python, tmp_path):
    text = """
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            w = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
        def update():
            with tf.GradientTape() as tape:
                loss = w * w
            w.assign_sub(0.1 * tape.gradient(loss, w))
        for _ in range(4):
            strategy.run(update)
    """
    script = Warm(tf_python, tmp_path, whole_text(text))
    assert script.train(under_record=True).returncode == 1
    assert "does not support tf.distribute with several replicas" in script.err
