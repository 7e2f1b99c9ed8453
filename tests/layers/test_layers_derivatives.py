"""Vectorized, compiled, second and forward derivatives, against the stock layers run eagerly."""

import pytest
import tensorflow as tf
from layers.layer_twins import (
    MASK,
    X,
    assert_same,
    graph,
    long_batch,
    loss,
    normal,
    op_types,
    outputs_and_gradients,
    twins,
    variables,
    variant_ops,
)
from tensorflow.python.ops.parallel_for import pfor

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
DIRECTION = normal(*X.shape, seed=5)


@pytest.fixture
def pfor_guard(monkeypatch):
    """Fails if pfor falls back on a loop or stacks a variant, both of which it does silently."""
    stack = pfor._stack
    stacked = []

    def watch(tensor, length):
        stacked.append(tensor.dtype)
        return stack(tensor, length)

    def refuse(pfor_input, *_, **__):
        pytest.fail(f"pfor fell back on a loop for {pfor_input.op_type}")

    monkeypatch.setattr(pfor, "_stack", watch)
    monkeypatch.setattr(pfor, "_fallback_converter", refuse)
    yield
    assert stacked
    assert tf.variant not in stacked


def row_gradients(layer, row):
    x, mask = row
    return outputs_and_gradients(layer, x[None], mask[None])[1]


def each_row(layer, x, mask):
    rows = [row_gradients(layer, row) for row in zip(x, mask, strict=True)]
    return [tf.stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    ("kind", "options", "jit"),
    [
        ("lstm", {}, False),
        ("lstm", {"return_sequences": True}, True),
        ("gru", {"go_backwards": True, "reset_after": False}, True),
    ],
)
def test_gradients_inside_vectorized_map(kind, options, jit, pfor_guard):
    stock, ours = twins(kind, **options)

    def run(x, mask):
        return tf.vectorized_map(lambda row: row_gradients(ours, row), (x, mask))

    batch = (X, MASK) if options else long_batch(11)
    assert_same(graph(run, jit_compile=jit)(*batch), each_row(stock, *batch))


@pytest.mark.parametrize(("kind", "jit"), [("lstm", True), ("gru", False)])
def test_jacobians(kind, jit, pfor_guard):
    stock, ours = twins(kind, return_sequences=True)

    def run(layer, x, vectorize):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            totals = tf.reduce_sum(tf.sin(layer(x, mask=MASK)), axis=1)
            losses = tf.reduce_sum(totals, axis=1)
        return (
            tape.jacobian(losses, variables(layer), experimental_use_pfor=vectorize),
            tape.batch_jacobian(totals, x, experimental_use_pfor=vectorize),
        )

    signature = [tf.TensorSpec([None, None, 2])]
    got = graph(lambda x: run(ours, x, True), input_signature=signature, jit_compile=jit)(X)
    assert_same(got, run(stock, X, False))


def penalty_gradient(layer, training, x, mask):
    with tf.GradientTape() as tape:
        _, gradients = outputs_and_gradients(layer, x, mask, training=training)
        penalty = sum(tf.reduce_sum(gradient**2) for gradient in gradients)
    return tape.gradient(penalty, variables(layer))


@pytest.mark.parametrize(
    ("kind", "options", "jit"),
    [
        ("lstm", {"return_sequences": True}, True),
        ("gru", {}, False),
        ("gru", {"reset_after": False, "recurrent_dropout": 0.3}, False),
    ],
)
def test_gradient_penalty(kind, options, jit):
    stock, ours = twins(kind, **options)
    batch = long_batch(7)  # It takes two blocks, and padding.
    traced = graph(penalty_gradient, jit_compile=jit).get_concrete_function(ours, True, *batch)
    assert op_types(traced) & {"While", "StatelessWhile"}
    assert not variant_ops(traced)
    assert_same(traced(ours, True, *batch), penalty_gradient(stock, True, *batch), 1e-4)


def test_hessian(pfor_guard):
    stock, ours = twins("lstm", return_sequences=True)

    def run(layer, vectorize):
        bias = layer.cell.bias.value
        with tf.GradientTape(persistent=True) as tape:
            gradient = outputs_and_gradients(layer)[1][-1]
        return tape.jacobian(gradient, bias, experimental_use_pfor=vectorize)

    assert_same(graph(run)(ours, True), run(stock, False))


def test_tapes_outside_the_function():
    stock, ours = twins("gru")

    def run(layer, call):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                total = loss(call(X, mask=MASK))
            gradients = inner.gradient(total, variables(layer))
            penalty = sum(tf.reduce_sum(gradient**2) for gradient in gradients)
        return gradients, outer.gradient(penalty, variables(layer))

    assert_same(run(ours, graph(ours)), run(stock, stock), 1e-4)


def tangent(function):
    with tf.autodiff.ForwardAccumulator(X, DIRECTION) as accumulator:
        result = function()
    return accumulator.jvp(result)


def test_forward_mode_inside_and_outside_the_function():
    stock, ours = twins("lstm", return_sequences=True)
    want = tangent(lambda: stock(X, mask=MASK))
    assert_same(graph(lambda: tangent(lambda: ours(X, mask=MASK)))(), want)
    assert_same(tangent(lambda: graph(ours)(X, mask=MASK)), want)


def test_forward_over_reverse():
    stock, ours = twins("gru")

    def run(layer):
        return tangent(lambda: outputs_and_gradients(layer)[1])

    assert_same(graph(run)(ours), run(stock))


def test_forward_mode_in_the_cotangent_alone():
    stock, ours = twins("gru", return_sequences=True)
    weights = normal(*MASK.shape, 3)

    def run(layer):
        with tf.GradientTape() as tape:
            output = layer(X, mask=MASK)
        with tf.autodiff.ForwardAccumulator(weights, tf.cos(weights)) as accumulator:
            gradients = tape.gradient(output, variables(layer), weights)
        return accumulator.jvp(gradients)

    assert_same(graph(run)(ours), run(stock))


def test_forward_mode_in_a_graph_refuses_an_unknown_length():
    _, ours = twins("gru")

    def run(x):
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            return accumulator.jvp(ours(x))

    with pytest.raises(NotImplementedError, match="known length"):
        graph(run).get_concrete_function(tf.TensorSpec([1, None, 2]))


def test_reverse_over_forward():
    stock, ours = twins("gru")

    def run(layer):
        with tf.GradientTape() as tape:
            total = loss(tangent(lambda: layer(X, mask=MASK)))
        return tape.gradient(total, variables(layer))

    assert_same(graph(run)(ours), run(stock))


@pytest.mark.parametrize("shared_input", [False, True])
def test_gradient_of_a_vectorized_call(shared_input):
    """pfor drops custom gradients, so this one rests on the loop's own."""
    stock, ours = twins("gru")
    x = tf.repeat(X[:1], len(X), axis=0) if shared_input else X

    def call(row):
        return ours(X[:1] if shared_input else row[0][None], mask=row[1][None])[0]

    def run():
        with tf.GradientTape() as tape:
            total = loss(tf.vectorized_map(call, (x, MASK)))
        return tape.gradient(total, variables(ours))

    assert_same(graph(run)(), outputs_and_gradients(stock, x)[1][1:])


def test_layer_inside_a_loop_and_a_branch():
    stock, ours = twins("gru")

    def run(layer, count):
        def body(index, x):
            output = tf.cond(index < count, lambda: layer(x, mask=MASK), lambda: x[:, :3, 0])
            return index + 1, x + output[:, None, :2]

        with tf.GradientTape() as tape:
            total = loss(tf.while_loop(lambda index, _: index < 2, body, (0, X))[1])
        return tape.gradient(total, variables(layer))

    assert_same(graph(run)(ours, tf.constant(2)), run(stock, tf.constant(2)))
