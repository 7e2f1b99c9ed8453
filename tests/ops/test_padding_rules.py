"""What the analysis admits matches the unpadded function, and what it refuses is explained."""

import numpy as np
import pytest
import tensorflow as tf
from ops.padding_cases import SAFE, UNSAFE

from tfdebug_ext.ops import PaddingError, bucketed
from tfdebug_ext.ops.lengths.arithmetic import BINARY, UNARY
from tfdebug_ext.ops.padding import padding_reader


def batch(length):
    return tf.constant(np.random.default_rng(length).normal(size=(2, length, 3)), tf.float32)


def shifted(function):
    """Padding starts as zeros, which a sum would hide."""
    return lambda x: function(x * 2 + 1)


def forecast(function, shape):
    concrete = tf.function(function, jit_compile=True).get_concrete_function(tf.TensorSpec(shape))
    return padding_reader(concrete.graph.as_graph_def(add_shapes=True), {"x": 1})


def assert_same(function, lengths):
    padded = bucketed(function, axis=1)
    for length in lengths:
        got, want = (tf.nest.flatten(f(batch(length))) for f in (padded, function))
        for ours, theirs in zip(got, want, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3, strict=True)
    # A call that fell back to the unpadded function would have traced it for its own length.
    assert padded.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("name", SAFE)
def test_admitted_graphs_give_the_unpadded_result(name):
    assert_same(shifted(SAFE[name]), lengths=(5, 2, 16))


def test_every_elementwise_op_on_the_list_keeps_the_length():
    def apply(op, *operands):
        raw = getattr(tf.raw_ops, op)
        names = list(raw.__signature__.parameters)
        return tf.cast(raw(**dict(zip(names, operands, strict=False))), tf.float32)

    def everything(x):
        x = tf.abs(x) + 0.3
        fixed = x[:, 0][:, None] + 0.25
        results = [apply(op, x) for op in UNARY] + [apply(op, x, x + 0.5) for op in BINARY]
        results += [apply(op, fixed, x) for op in BINARY if not op.endswith("Grad")]
        return results

    assert_same(everything, lengths=(5,))


@pytest.mark.parametrize("name", UNSAFE)
def test_other_graphs_are_refused(name):
    function, reason = UNSAFE[name]
    with pytest.raises(PaddingError, match=reason) as refusal:
        bucketed(shifted(function), axis=1)(batch(5))
    assert "padding_cases.py" in str(refusal.value)


@pytest.mark.parametrize("shape", [(2, 7, 3), (2, 3, 3), (None, None, 3)])
@pytest.mark.parametrize(
    "name",
    [
        "steps",
        "break",
        "reshape and back",
        "masked LSTM",
        "causal attention",
        "gradient of a for loop",
    ],
)
def test_padding_reader_foresees_acceptance(name, shape):
    assert forecast(shifted(SAFE[name]), shape) is None


@pytest.mark.parametrize("shape", [(2, 7, 3), (None, None, 3)])
@pytest.mark.parametrize(
    "name", ["last step", "last output", "last collected", "next step", "go_backwards", "roll"]
)
def test_padding_reader_foresees_refusal(name, shape):
    function, reason = UNSAFE[name]
    assert reason in forecast(shifted(function), shape)


def test_padding_reader_refuses_a_loop_unrolled_over_the_length():
    def unrolled(x):
        return sum(x[:, t] for t in range(x.shape[1]))

    assert "length of one call" in forecast(unrolled, (2, 7, 3))


def test_padding_reader_refuses_an_unknown_rank():
    assert "unknown rank" in forecast(lambda x: x + 1, None)


@pytest.mark.parametrize(
    ("axes", "shapes", "message"),
    [({"y": 1}, True, "no node named"), ({"x": 2}, True, "no axis 2"), ({"x": 1}, False, "shapes")],
)
def test_padding_reader_rejects_bad_arguments(axes, shapes, message):
    graph = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec((2, 3))).graph
    with pytest.raises(ValueError, match=message):
        padding_reader(graph.as_graph_def(add_shapes=shapes), axes)
