"""The spanning tree against the native op."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_text import max_spanning_tree as native

from tfdebug_ext.ops import max_spanning_tree

BATCH, WIDTH = 64, 19
NODE = np.arange(WIDTH)
KINDS = {
    "random": lambda x, rng: x,
    "two-cycles": lambda x, rng: x + x.transpose(0, 2, 1),
    "nested cycles": lambda x, rng: x / 8 - np.maximum.outer(NODE, NODE) + np.diag(3 * NODE - 80),
    "eager roots": lambda x, rng: x + 9 * np.eye(WIDTH),
    "ties": lambda x, rng: x.round(),
    "missing arcs": lambda x, rng: np.where(
        rng.random(x.shape) < 0.75, rng.choice([np.inf, -np.inf, np.nan], x.shape), x
    ),
}
SMALL = np.array([[[0, 3, 1], [5, 0, 2], [1, 4, 0]]], "float32") + np.diag([2, 0, 0]).astype("f")


def graphs(kind):
    rng = np.random.default_rng(7)
    # On this grid, float32 sums are exact.
    scores = (rng.normal(size=(BATCH, WIDTH, WIDTH)) * 256).round() / 256
    return rng.integers(1, WIDTH + 1, BATCH).astype("int32"), KINDS[kind](scores, rng)


@functools.cache
def compiled(forest, dtype):
    signature = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None] * 3, dtype)]
    return tf.function(
        lambda sizes, scores: max_spanning_tree(sizes, scores, forest),
        input_signature=signature,
        jit_compile=True,
    )


def assert_optimal(result, sizes, scores, forest):
    for total, heads, size, graph in zip(*map(np.array, result), sizes, scores, strict=True):
        try:
            best = native([size], graph[None].astype("float64"), forest).max_scores[0].numpy()
        except tf.errors.FailedPreconditionError:
            assert np.isnan(total)
            assert (heads == -1).all()
            continue
        assert (heads[size:] == -1).all()
        heads = roots = heads[:size]
        for _ in range(size):
            roots = heads[roots]
        assert (heads[roots] == roots).all()
        assert forest or len(set(roots)) == 1
        assert total == best == graph[np.arange(size), heads].sum()


@pytest.mark.parametrize("forest", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_it_finds_a_best_tree_or_flags_the_graph(kind, forest):
    sizes, scores = graphs(kind)
    assert_optimal(compiled(forest, tf.float32)(sizes, scores), sizes, scores, forest)


@pytest.mark.parametrize("width", [256, 257])
def test_the_last_node_as_a_head_where_a_byte_just_can_and_cannot_name_it(width):
    scores = (np.random.default_rng(3).normal(size=(2, width, width)) * 256).round() / 256
    scores[:, ::2, -1] += 8
    sizes = np.array([width, width // 2], "int32")
    assert_optimal(compiled(False, tf.float32)(sizes, scores), sizes, scores, False)


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_differences_too_fine_for_float32(dtype):
    sizes, coarse = graphs("ties")
    scores = (coarse * 2**24 + np.random.default_rng(1).integers(-3, 4, coarse.shape)).astype(dtype)
    result = compiled(False, tf.as_dtype(dtype))(sizes, scores)
    assert result.max_scores.dtype == dtype
    assert_optimal(result, sizes, scores, False)


@pytest.mark.parametrize("mask", [-1e9, np.finfo("float32").min])
def test_large_masks_cost_no_precision(mask):
    sizes, scores = graphs("random")
    spared = np.maximum(NODE - 1, 0)[:, None] == NODE
    masked = (np.random.default_rng(2).random(scores.shape) < 0.7) & ~spared
    result = compiled(False, tf.float32)(sizes, np.where(masked, mask, scores))
    assert_optimal(result, sizes, np.where(masked, -np.inf, scores), False)


@pytest.mark.parametrize("dtype", [tf.float32, tf.int32])
def test_bad_sizes_flag_only_their_own_graph(dtype):
    sizes, scores = graphs("ties")
    sizes[:3] = 0, -1, WIDTH + 1
    totals, heads = compiled(False, dtype)(sizes, scores.astype(dtype.as_numpy_dtype))
    np.testing.assert_array_equal(totals[:3], [np.nan if dtype.is_floating else dtype.min] * 3)
    np.testing.assert_array_equal(heads[:3], -1)
    assert_optimal((totals[3:], heads[3:]), sizes[3:], scores[3:], False)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_gradient(wrap):
    def gradient(op, scores):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            loss = op([3, 2], scores).max_scores * [2.0, 3.0]
        return tape.gradient(loss, scores)

    scores = np.concatenate([SMALL, SMALL])
    scores[1, 2] = np.nan
    scores = tf.constant(scores)
    got = wrap(lambda x: gradient(max_spanning_tree, x))(scores)
    np.testing.assert_array_equal(got, gradient(native, scores))


def test_lists_and_numpy_inputs_give_a_named_tuple():
    want = native([3], SMALL)
    for sizes, scores in (([3], SMALL.tolist()), (np.array([3], "int64"), SMALL)):
        got = max_spanning_tree(num_nodes=sizes, scores=scores)
        assert got._fields == want._fields
        for ours, theirs in zip(got, want, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("width", [0, 3])
def test_empty_batch(width):
    totals, heads = max_spanning_tree([], np.zeros((0, width, width), "float32"))
    assert (totals.shape, heads.shape) == ((0,), (0, width))


def test_unknown_ranks():
    signature = [tf.TensorSpec(None, tf.int32), tf.TensorSpec(None)]
    heads = tf.function(max_spanning_tree, input_signature=signature)([3], SMALL).argmax_sources
    np.testing.assert_array_equal(heads, [[0, 0, 1]])


def test_graph_mode_has_one_named_op_with_static_shapes():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        totals, heads = max_spanning_tree([3], SMALL, name="tree")
        assert (totals.op.name, heads.op.name) == ("tree", "tree")
        assert (totals.shape, heads.shape) == ((1,), (1, 3))
        assert session.run(totals) == [11]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([3], SMALL.astype("float16")), TypeError, "scores must be int32, float32 or float64"),
        ((tf.constant([3], tf.int64), SMALL), TypeError, "num_nodes must be int32"),
        (([3], SMALL, tf.constant(True)), TypeError, "forest must be"),
        (([3], SMALL[0]), ValueError, "must have shapes"),
        ((3, SMALL), ValueError, "must have shapes"),
        (([3, 3], SMALL), ValueError, "must have shapes"),
        (([2], SMALL[:, :2]), ValueError, "must have shapes"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        max_spanning_tree(*arguments)


def test_it_runs_under_check_numerics_and_afterwards(nb):
    nb.run("""
        from tfdebug_ext.ops import max_spanning_tree
        given = tf.constant([2]), tf.constant([[[1.0, 0.0], [5.0, 0.0]]])
        tf.debugging.enable_check_numerics()
        heads = [f(*given)[1] for f in (max_spanning_tree, tf.function(max_spanning_tree))]
    """)
    assert "Infinity or NaN" in nb.attempt("tf.math.log(tf.zeros(1))").error
    nb.run("tf.debugging.disable_check_numerics()\nheads.append(max_spanning_tree(*given)[1])")
    assert nb.value("[each.numpy().tolist() for each in heads]") == [[[0, 0]]] * 3
