"""`bucketed` as a wrapper: spellings, arguments, state, tapes and refusals."""

import gc
import inspect
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.ops import PaddingError, bucketed


def batch(length, rows=2):
    return np.random.default_rng(length).normal(size=(rows, length, 3)).astype("float32")


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def centre(x):
    return x - tf.reduce_mean(x + 1, axis=1, keepdims=True)


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec((2, None, 3))]])
def test_one_trace_and_one_compilation_per_bucket(signature):
    traces = []

    @bucketed(axis=1)
    @tf.function(jit_compile=True, input_signature=signature)
    def encode(x):
        traces.append(x.shape)
        return centre(x)

    calls, compiled = [], encode._call._compiled
    encode._call._compiled = lambda *args: calls.append(args) or compiled(*args)
    for length in (1, 5, 16, 17, 32, 33):
        assert_close(encode(batch(length)), centre(batch(length)))
    assert traces == [(2, None, 3)]
    assert [args[0]["x"].tensor.shape[1] for args in calls] == [16, 16, 16, 32, 32, 64]
    # A length that XLA had built into the program would need a compilation of its own.
    programs = [compiled.experimental_get_compiler_ir(*args)(stage="hlo") for args in calls[:2]]
    assert all("s32[1]{0} parameter(1)" in program for program in programs)


def test_it_looks_like_the_function_it_wraps():
    compiled = tf.function(centre, jit_compile=True)
    for function in (compiled, centre):
        wrapped = bucketed(function, axis=1)
        assert (wrapped.__name__, wrapped.__wrapped__) == ("centre", function)
        assert wrapped.python_function is centre
        assert inspect.signature(wrapped) == inspect.signature(centre)


def test_keywords_and_unpadded_arguments():
    def scaled(label, x, scale=1.0, *, options):
        return {label: centre(x) * scale + options["shift"], "nothing": None}

    padded = bucketed(scaled, axis=-2)
    for scale in (2.0, tf.constant(3.0), tf.Variable(4.0)):
        options = {"shift": np.ones(3, "float32")}
        got = padded(options=options, scale=scale, x=batch(5), label="y")
        assert_close(got["y"], scaled("y", batch(5), scale, options=options)["y"])
        assert got["nothing"] is None


def test_equal_and_composite_outputs_come_back_unpadded():
    def outputs(x):
        rows = tf.IndexedSlices(x[0] + 1, tf.range(tf.shape(x)[1]))
        return x + 1, x + 1, x, rows

    got, want = (f(tf.constant(batch(5))) for f in (bucketed(outputs, axis=1), outputs))
    tf.nest.map_structure(
        lambda ours, theirs: np.testing.assert_array_equal(ours, theirs, strict=True),
        got,
        want,
        expand_composites=True,
    )


def test_a_signature_converts_arguments_and_still_rejects_bad_ones():
    @bucketed(axis=1)
    @tf.function(
        jit_compile=True, input_signature=[tf.TensorSpec((None, None, 3)), tf.TensorSpec(())]
    )
    def scaled(x, scale):
        return centre(x) * scale

    assert_close(scaled(batch(5).astype("float64"), 2), centre(batch(5)) * 2)
    assert_close(scaled(batch(6, rows=3).tolist(), 0.5), centre(batch(6, rows=3)) / 2)
    assert scaled.experimental_get_tracing_count() == 1
    with pytest.raises(TypeError, match="Binding inputs"):
        scaled(np.zeros((2, 5, 4), "float32"), 1.0)


def test_a_signature_with_one_length_is_not_padded():
    fixed = tf.function(lambda x: x[:, -1], input_signature=[tf.TensorSpec((2, 5, 3))])
    assert_close(bucketed(fixed, axis=1)(batch(5)), batch(5)[:, -1])


def test_arguments_of_different_lengths():
    def attend(queries, keys):
        return tf.nn.softmax(tf.matmul(queries + 1, keys + 1, transpose_b=True)) @ keys

    padded = bucketed(attend, axis={"queries": 1, "keys": 1})
    for queries, keys in ((5, 5), (4, 9), (20, 3)):
        assert_close(padded(batch(queries), batch(keys)), attend(batch(queries), batch(keys)))
    assert padded.experimental_get_tracing_count() == 1


def test_arguments_whose_lengths_must_agree():
    def pool(tokens, mask=None):
        return tf.reduce_mean(tokens + 1 if mask is None else (tokens + 1) * (mask + 1), axis=1)

    padded = bucketed(pool, axis={"tokens": 1, "mask": 1})
    # A mask of length 1 broadcasts, which its padded form would not.
    for mask in (batch(1), batch(5), batch(1), None):
        assert_close(padded(batch(5), mask), pool(batch(5), mask))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Incompatible shapes"):
        padded(batch(5), batch(6))


def test_lengths_too_short_for_the_padded_graph():
    padded = bucketed(lambda x: tf.reduce_sum(x + 1, axis=1), axis=1)
    assert_close(padded(batch(0)), np.zeros((2, 3)))
    fourth = bucketed(lambda x: x[:, 3], axis=1)
    assert_close(fourth(batch(4)), batch(4)[:, 3])
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of bounds"):
        fourth(batch(3))


@pytest.mark.parametrize(
    "decorate",
    [lambda f: f, tf.function(jit_compile=True, input_signature=[tf.TensorSpec((2, None, 3))])],
)
def test_methods_belong_to_their_instance(decorate):
    class Model:
        def __init__(self, scale):
            self.scale, self.weight = scale, None

        @bucketed(axis=1)
        @decorate
        def encode(self, x):
            if self.weight is None:
                self.weight = tf.Variable(self.scale)
            return centre(x) * self.weight

    first, second = Model(2.0), Model(3.0)
    assert_close(first.encode(batch(5)), centre(batch(5)) * 2)
    traces = first.encode.experimental_get_tracing_count()
    assert_close(second.encode(x=batch(6)), centre(batch(6)) * 3)
    assert_close(first.encode(batch(7)), centre(batch(7)) * 2)
    assert first.encode.experimental_get_tracing_count() == traces
    assert_close(Model(4.0).encode(batch(5)), centre(batch(5)) * 4)
    assert first.encode.__name__ == "encode"

    watcher = weakref.ref(first)
    del first
    gc.collect()
    assert watcher() is None


def keras_tagger():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(9, 4), keras.layers.GRU(4, return_sequences=True)]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *layers, keras.layers.Dense(9)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    weights = [weight.value for weight in model.trainable_weights]
    return (lambda tokens, tags: loss(tags, model(tokens))), model.trainable_weights, weights


def looped_tagger():
    rng = np.random.default_rng(0)
    weights = [keras.Variable(rng.normal(size=size), dtype="float32") for size in ((9, 4), (4, 4))]

    def loss(tokens, tags):
        words, state = tf.gather(weights[0].value, tokens), tf.zeros((2, 4))
        for t in tf.range(tf.shape(tokens)[1]):
            state = tf.tanh(words[:, t] + state @ weights[1])
        return tf.reduce_mean((state - tf.reduce_mean(tf.cast(tags, tf.float32))) ** 2)

    return loss, weights, [weight.value for weight in weights]


@pytest.mark.parametrize(
    ("tagger", "optimizer"),
    [(keras_tagger, keras.optimizers.Adam), (looped_tagger, keras.optimizers.SGD)],
)
def test_a_training_step_updates_the_same_weights(tagger, optimizer):
    def train(wrap):
        (loss, weights, variables), trainer = tagger(), optimizer(0.05)

        def step(tokens, tags):
            with tf.GradientTape() as tape:
                value = loss(tokens, tags)
            trainer.apply_gradients(zip(tape.gradient(value, variables), weights, strict=True))
            return value

        step, rng = wrap(step), np.random.default_rng(1)
        losses = [step(*rng.integers(9, size=(2, 2, n), dtype="int32")) for n in (5, 9, 3)]
        assert int(trainer.iterations) == 3
        return [*losses, *variables]

    def compiled(step):
        return bucketed(tf.function(step, jit_compile=True), axis={"tokens": 1, "tags": 1})

    for got, want in zip(train(compiled), train(lambda step: step), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_under_an_outer_tape():
    weight = tf.Variable(2.0)

    def score(x):
        return tf.reduce_mean(tf.sin(x * weight + 1))

    def gradients(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return tape.gradient(value, [x, weight])

    padded, x = bucketed(score, axis=1), tf.constant(batch(5))
    for _ in range(2):
        for got, want in zip(gradients(padded, x), gradients(score, x), strict=True):
            assert_close(got, want)
        assert_close(padded(x), score(x))


def test_an_outer_tape_sees_the_variables_of_a_rewritten_loop():
    weight = tf.Variable(0.5)

    def slope(x):
        with tf.GradientTape() as tape:
            state = 0.0
            for t in tf.range(tf.shape(x)[1]):
                state = tf.tanh(state * weight + x[0, t, 0])
        return weight * tf.stop_gradient(tape.gradient(state, weight))

    padded = bucketed(slope, axis=1)
    want = padded(batch(5)) / weight
    with tf.GradientTape() as tape:
        value = padded(batch(5))
    assert_close(tape.gradient(value, weight), want)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_inside_another_function(jit_compile):
    padded = bucketed(centre, axis=1)
    outer = tf.function(lambda x: padded(x)[:, -1], jit_compile=jit_compile)
    assert_close(outer(batch(5)), centre(batch(5))[:, -1])


def test_a_refusal_names_the_line_and_runs_nothing():
    calls = tf.Variable(0)

    @bucketed(axis=1)
    @tf.function(jit_compile=True)
    def encode(x):
        calls.assign_add(1)
        state = tf.zeros((2, 3))
        for _ in tf.range(2):
            state += x[:, -1]
        return state

    for _ in range(2):
        with pytest.raises(PaddingError, match=r"(?s)encode: StridedSlice.*state \+= x\[:, -1\]"):
            encode(batch(5))
    assert int(calls) == 0
    assert issubclass(PaddingError, ValueError)


def test_the_static_length_is_refused():
    def compares(x):
        return x * 2 if x.shape[1] == 1 else x

    def unpacks(x):
        _, steps, _ = x.shape
        return x / (steps or 1)

    def unroll(y):
        return [y[:, t] for t in range(y.shape[1])]

    for function in (compares, unpacks, lambda x: unroll(x)):
        with pytest.raises(PaddingError, match="static length"):
            bucketed(function, axis=1)(batch(1))


@pytest.mark.parametrize(
    ("axis", "argument", "error", "message"),
    [
        ({"y": 1}, batch(5), ValueError, "axis names 'y'"),
        ("x", batch(5), TypeError, "axis must be an int"),
        (3, batch(5), ValueError, "no axis 3"),
        (1, 1.0, TypeError, "no parameter that holds a tensor"),
        ({"x": 1}, {"a": batch(5)}, TypeError, "'x' is a dict"),
    ],
)
def test_bad_arguments(axis, argument, error, message):
    with pytest.raises(error, match=message):
        bucketed(centre, axis=axis)(argument)
