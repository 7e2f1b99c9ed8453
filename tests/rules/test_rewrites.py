"""Each rewrite, from the failing cell to the fixed one, and the spellings that it must handle."""

import pytest
from support.repair import comments

from tfdebug_ext.refactor.tables.xla_safe import ENTRIES, table

DATA = """
rng = np.random.default_rng(0)
def normal(*shape):
    return tf.constant(rng.normal(size=shape), tf.float32)
x, ids, image = normal(4, 3), tf.constant([0, 0, 2, 3]), normal(1, 4, 4, 1)
sp = tf.sparse.from_dense([[0.5, 0, 0, 2], [0, 1, 0, 0]])
bags = tf.sparse.from_dense([[1, 2], [1, 0]])
rt = tf.RaggedTensor.from_row_lengths(normal(5), [2, 0, 1, 2])
small = tf.constant([200, 100, 7, 9], tf.uint8)
z = tf.complex(normal(2, 2), normal(2, 2))
arguments = x, ids, image, sp, bags, rt, small, z

def slope(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(f(x) ** 2)
    return tape.gradient(loss, x)

def same(got, want):
    got, want = (tf.nest.flatten(r, expand_composites=True) for r in (got, want))
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
"""
TURN = "[[0.8, -0.6, 1.3, 0.6, 0.8, -0.4, 0, 0]]"
GROUPS = {
    "segments and sparse": [
        *(f"tf.math.segment_{kind}(x, ids)" for kind in ("sum", "mean", "max", "min", "prod")),
        *(f"keras.ops.segment_{kind}(x, ids, sorted=True)" for kind in ("sum", "max")),
        "tf.sparse.segment_sum(x, ids, ids)",
        "tf.sparse.segment_mean(x, ids, ids, 6)",
        "slope(lambda x: tf.sparse.segment_sqrt_n(x, ids, ids), x)",
        "tf.sparse.sparse_dense_matmul(sp, x)",
        "tf.sparse.reduce_sum(sp, 1)",
        "tf.sparse.reduce_max(sp, axis=0)",
        "tf.sparse.softmax(sp)",
        "tf.sparse.reorder(sp)",
        "tf.sparse.transpose(sp)",
        "tf.sparse.reshape(sp, [-1])",
        "tf.sparse.add(sp, tf.ones((2, 4)))",
        "tf.nn.embedding_lookup_sparse(x, bags, None)",
        "tf.nn.safe_embedding_lookup_sparse(x, bags)",
        "tf.nn.ctc_loss(bags, tf.stack([x, -x], 1), None, tf.constant([4, 3]), blank_index=0)",
    ],
    "ragged, counts and images": [
        "tf.RaggedTensor.to_tensor(rt, 1.0)",
        "(rt + 1).to_tensor(shape=[4, 3])",
        "rt.to_tensor()",
        "tf.ragged.range(ids)",
        "tf.gather(rt, ids)",
        "tf.unique_with_counts(ids).count",
        "tf.histogram_fixed_width(x, [-1.0, 1.0], nbins=4)",
        "tf.math.bincount(bags, axis=-1)",
        "tf.raw_ops.NthElement(input=x, n=1)",
        "tf.cumsum(small)",
        "tf.math.cumprod(x=small + 1)",
        "keras.ops.cumsum(small)",
        "keras.ops.cumprod(small, axis=0)",
        'slope(lambda i: tf.image.resize(i, (6, 6), "nearest"), image)',
        'keras.ops.image.resize(image, (3, 5), interpolation="lanczos3")',
        "tf.image.crop_and_resize(image, [[0.1, 0, 1, 0.7]], [0], (2, 2))",
        f"tf.raw_ops.ImageProjectiveTransformV3(images=image, transforms={TURN}, "
        'output_shape=(3, 3), fill_value=0.0, interpolation="BILINEAR")',
        f"keras.ops.image.affine_transform(image, np.array({TURN}))",
        "tf.image.extract_patches(small[None, :, None, None], "
        '[1, 2, 1, 1], [1] * 4, [1] * 4, "SAME")',
        "tf.linalg.inv(z)",
        "tf.linalg.solve(z, z * z)",
    ],
}


def function_of(lines):
    body = "".join(f"        {line},  # step {index}\n" for index, line in enumerate(lines))
    return (
        f"def steps(x, ids, image, sp, bags, rt, small, z):\n    return [\n{body}    ]\n"
        "got = tf.function(steps, jit_compile=True)(*arguments)"
    )


def fixed(nb, source):
    """Every finding has a rewrite, and the fixed cell gives what the broken one does eagerly."""
    broken = nb.check(source)
    assert set(broken.rules) == {"unsupported-op"}, broken.output
    assert not [f.message for f in broken.alarms if not rewrites_of(f)], broken.output
    nb.run("want = steps(*arguments)")
    text = broken.report.fixed_cells()[broken.report.cell]
    assert comments(text) == comments(source)
    nb.run(text.removeprefix("%%tfcheck\n"))
    nb.run("same(got, want)")
    return text


def rewrites_of(finding):
    titles = ("Use the XLA-safe", "Compute it in", "Pass the labels")
    return [fix for fix in finding.fixes if fix.title.startswith(titles)]


def test_the_table_lists_every_entry_and_each_is_tried_here():
    lines = "\n".join(line for group in GROUPS.values() for line in group)
    assert {e.api for e in ENTRIES if f"{e.api}(" not in lines} == {
        "tensorflow_text.max_spanning_tree"
    }
    assert "| `tf.math.segment_max` | `xla_safe.segment_max` | `safe` |\n" in table()
    assert "| `tf.nn.ctc_loss` | dense labels and their lengths | `review` |\n" in table()


@pytest.mark.parametrize("group", GROUPS)
def test_every_entry(nb, group):
    nb.run(DATA)
    text = fixed(nb, function_of(GROUPS[group]))
    assert text.count("import") == 1
    for plain in "tf.nn.ctc_loss(", "tf.cumsum(", "tf.math.cumprod(":
        assert (plain in text) == any(plain in line for line in GROUPS[group])


def test_spellings_and_refusals(nb):
    nb.run(DATA + "import functools\nfrom tensorflow import math as tfm")
    text = fixed(
        nb,
        """\
from tensorflow.math import segment_max as top
shrink = functools.partial(tf.image.resize, method="area")
def steps(x, ids, image, sp, bags, rt, small, z):
    xla_safe = tfm.segment_min  # é, and the name is taken
    a = top(  # keywords, out of order
        segment_ids=ids, data=x) + xla_safe(*(x, ids))
    b = tfm.cumsum(small), tfm.cumsum(x)  # a cast would spoil the second
    c = (
        rt  # the receiver
        .to_tensor(
            -1.0,  # the padding
        )
    )
    d = tf.nn.ctc_loss(tf.sparse.reorder(bags), tf.stack([x, x], 1), None, [4, 4], blank_index=0)
    e = tf.RaggedTensor.from_row_lengths(x, ids[1:3] + 1, validate=False)
    e = e.to_tensor(shape=[2, 4, 3])  # the shape is given, so the lengths may be computed
    f = tf.nn.embedding_lookup_sparse(x, rt.with_values(tf.range(5) % 4), rt)
    return a, b, c, d, e, f, shrink(image, (3, 3))
got = tf.function(steps, jit_compile=True)(*arguments)""",
    )
    assert "import tfdebug_ext.ops.xla_safe\n" in text

    text = fixed(
        nb,
        """\
def total(values):
    return tf.cumsum(values)
def steps(x, ids, image, sp, bags, rt, small, z):
    return total(small), total(x)
got = tf.function(steps, jit_compile=True)(*arguments)""",
    )
    assert "return xla_safe.cumsum(values)" in text
    text = fixed(nb, function_of(["tf.math.segment_sum(x, ids)"]))
    assert "  xla_safe.segment_sum(x, ids)" in text

    refused = [
        "tf.math.segment_sum(x, tf.sort(tf.random.uniform([4], 0, 3, tf.int32)))",
        "keras.ops.image.resize(image, (3, 5), 'bicubic', crop_to_aspect_ratio=True)",
        "tf.math.segment_max(x[ids > 0], ids[ids > 0])",
        "tf.RaggedTensor.from_row_lengths(x, ids[1:3] + 1, validate=False).to_tensor()",
        "tf.sparse.add(sp, sp)",
        "tf.sparse.reduce_sum(sp, 1, output_is_sparse=True)",
        "(tf.concat([rt, rt], 1), tf.gather(x, ids))",
    ]
    ran = nb.check(function_of(refused))
    assert len(ran.alarms) == len(refused), ran.output
    assert not [f.location.excerpt for f in ran.alarms if rewrites_of(f)]
