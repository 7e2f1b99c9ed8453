"""The drop-ins compute what the stock layers compute."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from layers.layer_twins import (
    CLASSES,
    MASK,
    UNITS,
    X,
    assert_same,
    graph,
    initial_states,
    long_batch,
    outputs_and_gradients,
    twins,
    variant_ops,
)

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
kinds = pytest.mark.parametrize("kind", CLASSES)

ALL = {"return_sequences": True, "return_state": True}
SHARED = [
    {},
    {"zero_output_for_mask": True, "go_backwards": True, "use_bias": False},
    {**ALL, "zero_output_for_mask": True, "go_backwards": True},
    {**ALL, "activation": "softmax", "recurrent_activation": "hard_sigmoid"},
    {**ALL, "dropout": 0.4, "seed": 3},
    {**ALL, "dropout": 0.4, "recurrent_dropout": 0.3},
]
CASES = [
    *((kind, options) for kind in CLASSES for options in SHARED),
    ("lstm", {"unit_forget_bias": False, "activation": None}),
    ("lstm", {"activation": lambda x: x / (1 + x * x)}),
    ("lstm", {"dropout": 0.4, "implementation": 1, "use_cudnn": False}),
    ("lstm", {**ALL, "unroll": True}),
    ("gru", {**ALL, "unroll": True, "zero_output_for_mask": True, "go_backwards": True}),
    ("gru", {**ALL, "reset_after": False}),
    ("gru", {"reset_after": False, "recurrent_dropout": 0.3}),
]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_outputs_and_gradients(kind, options):
    stock, ours = twins(kind, **options)
    assert_same(ours.get_weights(), stock.get_weights(), tolerance=0)
    states = initial_states(kind)

    def run(layer):
        return outputs_and_gradients(layer, states=states, training=True)

    traced = graph(run).get_concrete_function(ours)
    assert not variant_ops(traced)
    want = run(stock)
    assert_same(traced(), want)
    # Both seeds have advanced, so dropout needs a new reference.
    assert_same(run(ours), run(stock) if stock.dropout or stock.recurrent_dropout else want)


@kinds
def test_without_a_mask(kind):
    stock, ours = twins(kind, **ALL)
    got = graph(outputs_and_gradients)(ours, mask=None)
    assert_same(got, outputs_and_gradients(stock, mask=None))


@pytest.mark.parametrize(("kind", "jit"), [("gru", False), ("lstm", True)])
def test_unknown_batch_and_length(kind, jit):
    stock, ours = twins(kind, **ALL)
    signature = [tf.TensorSpec([None, None, 2]), tf.TensorSpec([None, None], tf.bool)]
    run = graph(
        lambda x, mask: outputs_and_gradients(ours, x, mask),
        input_signature=signature,
        jit_compile=jit,
    )
    for x, mask in [long_batch(83), (X[:1, :1], MASK[-1:, :1])]:
        assert_same(run(x, mask), outputs_and_gradients(stock, x, mask))


@pytest.mark.parametrize(("kind", "options"), [(kind, SHARED[-1]) for kind in CLASSES])
def test_dropout_over_several_blocks_and_step_by_step(kind, options):
    for x, mask in [long_batch(7), (X[2:3], MASK[2:3])]:
        stock, ours = twins(kind, **options)
        got = graph(outputs_and_gradients)(ours, x, mask, training=True)
        assert_same(got, outputs_and_gradients(stock, x, mask, training=True))


def test_a_graph_that_was_traced_without_xla_compiles():
    stock, ours = twins("lstm", **ALL)
    batch = long_batch(7)
    traced = graph(lambda x, mask: outputs_and_gradients(ours, x, mask))
    compiled = graph(traced.get_concrete_function(*batch), jit_compile=True)
    assert_same(compiled(*batch), outputs_and_gradients(stock, *batch))


def test_empty_batch():
    _, ours = twins("lstm", return_sequences=True)
    signature = [tf.TensorSpec([None, 4, 2]), tf.TensorSpec([None, 4], tf.bool)]
    run = graph(lambda x, mask: outputs_and_gradients(ours, x, mask), input_signature=signature)
    output, gradients = run(X[:0], MASK[:0])
    assert output.shape == (0, 4, UNITS)
    assert not any(np.any(gradient) for gradient in gradients)


@pytest.mark.parametrize(
    ("rows", "length", "is_masked"),
    [
        *((2, length, True) for length in (1, 9, 10, 11, 67)),
        (2, 7, False),
        # One example runs step by step.
        *((1, length, True) for length in (1, 9, 11, 101)),
    ],
)
def test_lengths_that_fill_or_cut_the_blocks_and_the_nested_loops(rows, length, is_masked):
    stock, ours = twins("gru", **ALL)
    x, mask = long_batch(length)
    batch = x[:rows], mask[:rows] if is_masked else None
    assert_same(graph(outputs_and_gradients)(ours, *batch), outputs_and_gradients(stock, *batch))


@kinds
def test_nan_in_masked_steps_does_not_spread(kind):
    stock, ours = twins(kind, **ALL)
    holed = tf.where(MASK[..., None], X, np.nan)
    assert_same(graph(outputs_and_gradients)(ours, holed), outputs_and_gradients(stock))


@pytest.mark.parametrize("mask", [MASK.numpy(), tf.cast(MASK, tf.float32), MASK[..., None], [MASK]])
def test_forms_of_mask(mask):
    stock, ours = twins("lstm")
    assert_same(ours(X, mask=mask), stock(X, mask=MASK))


@pytest.mark.parametrize(
    ("kind", "dtype", "tolerance"),
    [("lstm", "float64", 1e-6), ("lstm", "mixed_float16", 2e-2), ("gru", "mixed_bfloat16", 1e-1)],
)
def test_dtypes(kind, dtype, tolerance):
    stock, ours = twins(kind, dtype=dtype, recurrent_dropout=0.2, **ALL)
    got = graph(outputs_and_gradients)(ours, training=True)
    assert_same(got, outputs_and_gradients(stock, training=True), tolerance)


@kinds
def test_dropout_is_fresh_and_stays_in_step_with_stock(kind):
    stock, ours = twins(kind, dropout=0.4, recurrent_dropout=0.4)
    run = graph(lambda training: ours(X, training=training))
    modes = [True, False, True]
    got = [run(training) for training in modes]
    assert_same(got, [stock(X, training=training) for training in modes])
    assert not np.allclose(got[0], got[2])


def test_a_failed_trace_leaves_no_dropout_mask_behind():
    fragile = [True]

    def activation(x):
        if fragile:
            raise RuntimeError("interrupted")
        return tf.tanh(x)

    _, ours = twins("lstm", activation=activation, dropout=0.5, recurrent_dropout=0.5)
    with pytest.raises(RuntimeError, match="interrupted"):
        graph(lambda: ours(X, training=True))()
    fragile.clear()
    held = tf.nest.flatten([*vars(ours).values(), *vars(ours.cell).values()])
    assert not [each for each in held if tf.is_symbolic_tensor(each)]
    assert np.isfinite(ours(X, training=True)).all()


@kinds
def test_stateful(kind):
    stock, ours = twins(kind, stateful=True)
    run = graph(lambda: ours(X, mask=MASK))
    assert_same([run(), run()], [stock(X, mask=MASK), stock(X, mask=MASK)])
    assert_same(ours.states, stock.states)
    ours.reset_state()
    stock.reset_state()
    assert_same(run(), stock(X, mask=MASK))
    with pytest.raises(ValueError, match="batch size"):
        ours(X[:2])


def test_an_activation_with_weights_gets_their_gradient():
    def make(cls):
        layer = cls(UNITS, keras.layers.PReLU("random_normal"), **ALL)
        layer(X)
        return layer

    stock, ours = twins("lstm", make)
    assert len(ours.trainable_variables) == 4
    assert_same(graph(outputs_and_gradients)(ours), outputs_and_gradients(stock))


def test_an_activation_that_closes_over_a_tensor_gets_its_gradient():
    def run(layer, slope):
        with tf.GradientTape() as tape:
            tape.watch(slope)
            layer.cell.activation = lambda x: tf.tanh(slope * x)
            output = layer(X, mask=MASK)
        return tape.gradient(output, slope)

    stock, ours = twins("gru")
    assert_same(graph(run)(ours, tf.constant(0.7)), run(stock, tf.constant(0.7)))


def test_unrolling_needs_a_length():
    _, ours = twins("lstm", unroll=True)
    with pytest.raises(ValueError, match="Cannot unroll"):
        graph(ours).get_concrete_function(tf.TensorSpec([1, None, 2]))
