"""Each drop-in under XLA against its original without XLA, on seeded random inputs."""

import inspect
import zlib
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.ops import xla_safe

ORIGINALS = {
    **{
        f"segment_{k}": getattr(tf.math, f"segment_{k}")
        for k in ("sum", "mean", "max", "min", "prod")
    },
    **{
        f"sparse_{k}": getattr(tf.sparse, k)
        for k in (
            "segment_sum",
            "segment_mean",
            "segment_sqrt_n",
            "reduce_sum",
            "reduce_max",
            "reorder",
            "transpose",
            "reshape",
            "softmax",
            "add",
        )
    },
    "sparse_dense_matmul": tf.sparse.sparse_dense_matmul,
    "embedding_lookup_sparse": tf.nn.embedding_lookup_sparse,
    "safe_embedding_lookup_sparse": tf.nn.safe_embedding_lookup_sparse,
    "ragged_to_tensor": tf.RaggedTensor.to_tensor,
    "ragged_range": tf.ragged.range,
    "ragged_gather": tf.gather,
    "unique_with_counts": tf.unique_with_counts,
    "histogram_fixed_width": tf.histogram_fixed_width,
    "bincount": tf.math.bincount,
    "cumsum": tf.cumsum,
    "cumprod": tf.math.cumprod,
    "nth_element": tf.raw_ops.NthElement,
    "resize": tf.image.resize,
    "keras_resize": keras.ops.image.resize,
    "crop_and_resize": tf.image.crop_and_resize,
    "projective_transform": tf.raw_ops.ImageProjectiveTransformV3,
    "affine_transform": keras.ops.image.affine_transform,
    "solve": tf.linalg.solve,
    "inv": tf.linalg.inv,
    "ctc_loss": tf.nn.ctc_loss,
}


def seeded(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def rng(request):
    return seeded(request)


def normal(rng, *shape, dtype="float32"):
    return tf.cast(rng.normal(size=shape) * (1 if "float" in dtype else 20), dtype)


def sparse(rng, *shape, shuffled=False):
    """Half the cells, with an empty second row and last row."""
    mask = rng.random(shape) < 0.5
    mask[1] = mask[-1] = False
    mask.flat[0] = True
    indices = rng.permutation(np.argwhere(mask)) if shuffled else np.argwhere(mask)
    return tf.SparseTensor(indices, normal(rng, len(indices)), shape)


def ragged(rng, *inner, levels=1):
    lengths = [rng.permutation([0, 1, 3, 2, 0])]
    for _ in range(levels - 1):
        lengths.append(rng.integers(0, 4, lengths[-1].sum()))
    return tf.RaggedTensor.from_nested_row_lengths(normal(rng, lengths[-1].sum(), *inner), lengths)


def parts(value):
    return [t for t in tf.nest.flatten(value, expand_composites=True) if tf.is_tensor(t)]


def inexact(tensors):
    return [t for t in tensors if t.dtype.is_floating or t.dtype.is_complex]


def outcome(call, op, gradient, arguments):
    sources = inexact(parts(arguments)) if gradient else []
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = call(op, *arguments)
        outputs = inexact(parts(result))
        # Uneven weights, so that a gradient sent to the wrong place shows.
        weights = [
            tf.reshape(tf.cast(tf.range(tf.size(y)) % 7 - 2, y.dtype), tf.shape(y)) for y in outputs
        ]
    if not (sources and outputs):
        return result, []
    return result, tape.gradient(outputs, sources, weights)


def agree(name, call, *draws, gradient=True, tolerance=2e-5):
    """`call(op, *arguments)` gives the same structure, dtypes, values and gradients."""
    compiled = tf.function(
        partial(outcome, call, getattr(xla_safe, name), gradient), jit_compile=True, autograph=False
    )
    for arguments in draws:
        got, got_gradients = compiled(arguments)
        want, want_gradients = outcome(call, ORIGINALS[name], gradient, arguments)
        assert type(got).__name__ == type(want).__name__
        for ours, theirs in zip(got_gradients, want_gradients, strict=True):
            # A tensor may stand in for `IndexedSlices`, but these have no arithmetic of their own.
            assert type(ours) is type(theirs) or (
                isinstance(ours, tf.Tensor) and theirs is not None
            )
        pairs = [
            *zip(parts(got), parts(want), strict=True),
            *zip(got_gradients, want_gradients, strict=True),
        ]
        for ours, theirs in (
            map(tf.convert_to_tensor, pair) for pair in pairs if pair[1] is not None
        ):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if inexact([ours]):
                ours, theirs = ours.numpy().astype(complex), theirs.numpy().astype(complex)
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(ours, theirs)


def plain(op, *arguments):
    return op(*arguments)


def test_every_drop_in_has_its_originals_parameters():
    assert sorted(ORIGINALS) == xla_safe.__all__
    for name, original in ORIGINALS.items():
        ours = inspect.signature(getattr(xla_safe, name)).parameters.values()
        ours = [p.name for p in ours if p.kind != p.KEYWORD_ONLY]
        theirs = [p.replace("self", "rt_input") for p in inspect.signature(original).parameters]
        assert ours == (theirs[:4] if name == "keras_resize" else theirs), name


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min", "prod"])
def test_segments_with_gaps_ties_and_zeros(rng, kind):
    def draw(dtype, size, *inner):
        ids = tf.constant(np.sort(rng.choice([1, 2, 4, 5, 8], size)), tf.int64)
        return tf.cast(rng.integers(-2, 3, (size, *inner)), dtype), ids

    agree(
        f"segment_{kind}",
        plain,
        draw("float32", 12, 3),
        draw("float64", 7),
        draw("int32", 12, 2),
        draw("float32", 0, 2),
    )


@pytest.mark.parametrize("kind", ["max", "min"])
def test_segments_of_infinities(kind):
    data = tf.constant([-np.inf, -np.inf, np.inf, np.inf, -np.inf, 1, np.inf])
    agree(f"segment_{kind}", plain, (data, tf.constant([0, 0, 1, 1, 3, 3, 3])))


def test_a_long_bfloat16_segment_keeps_counting():
    total = tf.function(xla_safe.segment_sum, jit_compile=True)
    assert total(tf.ones(1024, tf.bfloat16), tf.zeros(1024, tf.int32)).numpy() == [1024]


@pytest.mark.parametrize("kind", ["sum", "mean", "sqrt_n"])
def test_sparse_segments(rng, kind):
    arguments = (
        normal(rng, 5, 2),
        tf.constant(rng.integers(0, 5, 8)),
        tf.constant(np.sort(rng.choice([0, 2, 3], 8))),
    )
    agree(f"sparse_segment_{kind}", plain, arguments)
    agree(f"sparse_segment_{kind}", lambda op, *a: op(*a, 6, sparse_gradient=True), arguments)


@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize("adjoint_b", [False, True])
def test_sparse_matmul(rng, adjoint_a, adjoint_b):
    a, b = (4, 5)[:: -1 if adjoint_a else 1], (5, 3)[:: -1 if adjoint_b else 1]
    draws = [(sparse(rng, *a, shuffled=True), normal(rng, *b)), (normal(rng, *a), sparse(rng, *b))]
    left, right = sparse(rng, *a), sparse(rng, *b)
    turn = partial(tf.complex, imag=0.5)
    draws.append((left.with_values(turn(left.values)), turn(normal(rng, *b))))
    draws.append((turn(normal(rng, *a)), right.with_values(turn(right.values))))
    agree("sparse_dense_matmul", lambda op, a, b: op(a, b, adjoint_a, adjoint_b), *draws[:2])
    agree(
        "sparse_dense_matmul",
        lambda op, a, b: op(a, b, adjoint_a, adjoint_b),
        *draws[2:],
        gradient=False,
    )


@pytest.mark.parametrize("kind", ["sum", "max"])
def test_sparse_reductions(rng, kind):
    def reductions(op, x):
        return op(x), op(x, -1), op(x, [0, 2], keepdims=True), op(x, 1)

    agree(
        f"sparse_reduce_{kind}",
        reductions,
        (sparse(rng, 4, 3, 5, shuffled=True),),
        gradient=kind == "sum",
    )


def test_sparse_layout(rng):
    x = sparse(rng, 4, 3, 5, shuffled=True)
    huge = tf.SparseTensor([[2**40, 1], [3, 2**40], [3, 7]], [1.0, 2.0, 3.0], [2**41, 2**41])
    agree("sparse_reorder", plain, (x,))
    ordered = tf.function(xla_safe.sparse_reorder, jit_compile=True)(huge)
    np.testing.assert_array_equal(ordered.values, [3, 2, 1])
    agree("sparse_transpose", lambda op, x: (op(x), op(x, [1, 2, 0])), (x,))
    agree(
        "sparse_reshape",
        lambda op, x, shape: (op(x, [-1, 6]), op(x, shape)),
        (x, tf.constant([2, -1, 3])),
    )
    agree("sparse_add", lambda op, x, y: (op(x, y), op(y, x)), (x, normal(rng, 4, 3, 5)))


def test_sparse_softmax(rng):
    agree("sparse_softmax", plain, (sparse(rng, 4, 6),), (sparse(rng, 4, 3, 5) * 100.0,))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embedding_bags(rng, combiner):
    table, weights = normal(rng, 6, 3), sparse(rng, 5, 4)
    ids = weights.with_values(tf.constant(rng.integers(0, 6, len(weights.values))))
    rows = ragged(rng)
    in_rows = table, rows.with_values(tf.constant(rng.integers(0, 6, 6))), rows
    positive = weights.with_values(tf.abs(weights.values) + 0.1)

    def lookups(op, table, ids, weights):
        return op(table, ids, None, combiner), op(table, ids, weights, combiner, max_norm=1.0)

    agree(
        "embedding_lookup_sparse", lookups, (table, ids, positive), (*in_rows[:2], abs(rows) + 0.1)
    )

    def safe_lookups(op, table, ids, weights):
        return op(table, ids, None, combiner), op(table, ids, weights, combiner, 2, max_norm=1.0)

    cube = sparse(rng, 3, 3, 4)
    some_invalid = cube.with_values(tf.constant(rng.integers(-2, 6, len(cube.values))))
    agree("safe_embedding_lookup_sparse", safe_lookups, (table, some_invalid, cube), in_rows)


def test_an_embedding_table_gets_a_sparse_gradient(rng):
    ids = tf.sparse.from_dense([[1, 2], [0, 2]])
    for op in xla_safe.embedding_lookup_sparse, xla_safe.safe_embedding_lookup_sparse:
        _, (gradient,) = outcome(plain, op, True, (normal(rng, 3, 2), ids, None))
        assert isinstance(gradient, tf.IndexedSlices)


def test_ragged_to_tensor(rng):
    def padded(op, x, default):
        rank = x.shape.rank
        return (
            op(x),
            op(x, default),
            op(x, default, shape=[2] * rank),
            op(x, shape=[None, 5, 5][:rank]),
        )

    agree(
        "ragged_to_tensor",
        padded,
        (ragged(rng), tf.constant(-1.0)),
        (ragged(rng, levels=2), tf.constant(9.0)),
        (tf.cast(ragged(rng) > 0, tf.bool), tf.constant(True)),
        gradient=False,
    )
    agree(
        "ragged_to_tensor", lambda op, x: op(x, shape=[7, 2, 3]), (ragged(rng, 3),), gradient=False
    )
    agree(
        "ragged_to_tensor",
        plain,
        (ragged(rng, 2), normal(rng, 2)),
        (ragged(rng, levels=2), normal(rng)),
    )
    agree("ragged_to_tensor", plain, (tf.RaggedTensor.from_row_lengths(tf.zeros(0), [0, 0]),))


def test_ragged_range(rng):
    starts, limits = tf.constant(rng.integers(-6, 6, (2, 12)), tf.int32)
    deltas = tf.constant(rng.choice([-3, -1, 1, 2], 12), tf.int32)
    quarters = tf.cast(limits, tf.float32), tf.constant(2), tf.constant(0.25)
    agree(
        "ragged_range",
        plain,
        (limits,),
        (starts, limits, deltas),
        (tf.constant(3),),
        quarters,
        gradient=False,
    )


def test_ragged_gather(rng):
    def picks(*shape):
        return tf.constant(rng.integers(0, 5, shape))

    nested = tf.RaggedTensor.from_row_lengths(picks(4), [3, 0, 1])
    agree(
        "ragged_gather",
        plain,
        (ragged(rng, 2), picks(7)),
        (ragged(rng, levels=2), picks(2, 3)),
        (ragged(rng), picks()),
        (ragged(rng), nested),
    )


def test_unique_with_counts(rng):
    draws = [(tf.cast(rng.integers(-3, 4, 15), dtype),) for dtype in ("int32", "int32")]
    draws += [
        (tf.constant([0.0, np.nan, -0.0, 2, np.nan, 0]),),
        (tf.constant([True, False, True]),),
    ]
    agree(
        "unique_with_counts",
        plain,
        *draws,
        (tf.constant(rng.integers(0, 500, 3000)),),
        gradient=False,
    )
    agree("unique_with_counts", lambda op, x: op(x[x > 0], tf.int64), *draws[:2])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_histogram_on_and_beside_its_edges(rng, dtype):
    for low, high, bins in (0, 1, 10), (-3, 4, 49), (-7, 23, 9):
        edges = np.linspace(low, high, bins + 1).astype(dtype)
        values = np.concatenate([edges, np.nextafter(edges, -99), rng.normal(size=50) * 20])
        arguments = tf.cast(values, dtype), tf.constant([low, high], dtype), bins
        agree("histogram_fixed_width", plain, arguments, gradient=False)


def test_bincount(rng):
    def counts(op, x, weights):
        return (
            op(x, axis=-1),
            op(x, weights, 9, axis=-1),
            op(x, maxlength=3, axis=-1, binary_output=True),
            op(x),
            op(x, weights, 4, 4),
        )

    draws = [
        (w.with_values(tf.constant(rng.integers(0, 6, len(w.values)))), w)
        for w in (sparse(rng, 4, 5), ragged(rng))
    ]
    agree(
        "bincount",
        counts,
        *draws,
        (tf.constant(rng.integers(0, 6, (3, 4))), normal(rng, 3, 4)),
        gradient=False,
    )


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_scans_wrap_around(rng, name):
    draws = [
        (tf.constant(rng.integers(np.iinfo(d).min, np.iinfo(d).max, (2, 6), dtype=d) | 1),)
        for d in ("int8", "uint8", "int16", "uint16", "uint32", "uint64")
    ]
    agree(name, lambda op, x: (op(x), op(x, -1, True, True)), *draws, (normal(rng, 2, 3),))


def test_nth_element_with_ties(rng):
    draws = [(tf.cast(rng.integers(-2, 3, (4, 7)), dtype),) for dtype in ("float32", "int32")]
    agree("nth_element", lambda op, x: (op(input=x, n=2), op(input=x, n=1, reverse=True)), *draws)


def test_complex_systems(rng):
    def draw(*shape):
        return tf.complex(
            normal(rng, *shape, dtype="float64"), normal(rng, *shape, dtype="float64")
        )

    agree("inv", lambda op, a: op(a, True), (draw(2, 3, 3),), tolerance=1e-9)
    agree("solve", plain, (draw(2, 3, 3), draw(2, 3, 2)), tolerance=1e-9)


def test_ctc_loss_of_sparse_labels(rng):
    blank = 2
    symbols = np.delete(np.arange(5, dtype="int32"), blank)
    labels = tf.RaggedTensor.from_row_lengths(symbols[[0, 0, 3, 1, 1, 2]], [3, 1, 2]).to_sparse()

    def losses(op, labels, logits, frames):
        return op(labels, logits, None, frames, blank_index=blank)

    agree(
        "ctc_loss", losses, (labels, normal(rng, 7, 3, 5), tf.constant([7, 4, 5])), tolerance=2e-4
    )


def test_a_sparse_tensor_made_inside_the_compiled_function(rng):
    """Its number of entries is known only at run time, and XLA pads it."""
    draws = [(tf.sparse.to_dense(sparse(rng, 4, 5)), normal(rng, 5, 2)) for _ in range(2)]
    for name, call in {
        "sparse_dense_matmul": lambda op, a, b: op(tf.sparse.from_dense(a), b),
        "sparse_reduce_max": lambda op, a, b: op(tf.sparse.from_dense(a), 1),
        "sparse_softmax": lambda op, a, b: tf.sparse.to_dense(op(tf.sparse.from_dense(a))),
        "sparse_transpose": lambda op, a, b: op(tf.sparse.from_dense(a)).values,
    }.items():
        agree(name, call, *draws, gradient=False)


def test_a_fixed_size_keeps_the_ids_out_of_the_compilation(rng):
    """XLA drops from its parameters any argument whose values it has baked in."""

    def parameters(function, *arguments):
        compiled = tf.function(function, jit_compile=True)
        entry = compiled.experimental_get_compiler_ir(*arguments)(stage="hlo").split("ENTRY")[1]
        return entry.count(" parameter(")

    data, ids, rows = normal(rng, 3), tf.constant([0, 0, 2]), ragged(rng)
    assert parameters(lambda x, i: xla_safe.segment_max(x, i), data, ids) == 1
    assert parameters(lambda x, i: xla_safe.segment_max(x, i, num_segments=4), data, ids) == 2
    assert parameters(lambda x: xla_safe.ragged_to_tensor(x, shape=[None, 4]), rows) == 2
    assert parameters(lambda x: xla_safe.bincount(x, minlength=4, maxlength=4), ids) == 1
