"""The general fix: host statements run outside XLA, and the rest stays compiled."""

import textwrap

import numpy as np
import pytest
from support.repair import comments

SETUP = """
w = tf.Variable([0.5, -1.0, 2.0])
log = []
def logged(x):
    log.append(tf.sin(x))
    return x + 1
def with_width(x):
    return x + 1, x.shape[0]
def same(variable, x):
    tf.square(x)
    return variable
def median(x):
    return tf.ensure_shape(tf.numpy_function(np.median, [x], tf.float32), ())
def twice(x):
    return tf.ensure_shape(tf.py_function(lambda v: 2 * v, [x], tf.float32), x.shape)
"""

BODIES = {
    "in the middle": (
        2,
        '''
        """Keeps its docstring."""
        x = tf.tanh(x)  # reassigned
        n = x.shape[0]
        # The host's turn.
        middle = median(x)
        x = x - middle
        return {"parts": [x[i] for i in range(n)]}
        ''',
    ),
    "under a tape": (
        3,
        """
        with tf.GradientTape() as tape:
            h = tf.sin(x * w)
            h = twice(h)
            loss = tf.reduce_sum(h**2)
        slope = tape.gradient(loss, w)
        return tf.clip_by_norm(slope, 1.0)
        """,
    ),
    "between a tape and its gradient": (
        2,
        """
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(x * w))
        scale = median(x * loss)
        slope = tape.gradient(loss, w)
        return scale * slope
        """,
    ),
    "a print under a tape and an if": (
        1,
        """
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(x * w))
            if loss > 100:
                tf.print("large", loss)
        return 2 * tape.gradient(loss, w)
        """,
    ),
    "inside one expression": (1, "return tf.tanh(x - tf.numpy_function(np.mean, [x], tf.float32))"),
    "into a list": (
        2,
        """
        parts = []
        h = tf.exp(x)
        parts.append(h)
        parts.append(twice(h))
        return tf.add_n(parts)
        """,
    ),
    "a gradient with respect to an intermediate": (
        1,
        """
        with tf.GradientTape() as tape:
            h = x * w
            y = h * 4
            z = twice(y) + h
        return tf.square(tape.gradient(z, h))
        """,
    ),
    "a closure over a name that is rebound": (
        1,
        """
        def scaled(v):
            return v * x
        x = x + 2
        y = scaled(x)
        return twice(y)
        """,
    ),
    "a number and a variable from helpers": (
        2,
        """
        y = tf.tanh(x)
        h, width = with_width(y)
        total = same(w, h)
        h = twice(h)
        return h * width**-0.5 + total.read_value()
        """,
    ),
    "a helper that keeps a tensor": (
        1,
        """
        y = logged(x)
        y = twice(y)
        return y + log[-1]
        """,
    ),
    "in a loop, which is all there is": (0, "for _ in range(2):\n    x = twice(x)\nreturn x"),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_split_function_gives_plain_tensorflows_results(nb, name):
    parts, body = BODIES[name]
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    source = f"@tf.function(jit_compile=True)\ndef f(x):\n{body}\nresult = f(tf.range(3.0))"
    nb.run(SETUP)
    ran = nb.check(source)
    assert ran.rules == ["unsupported-op"], ran.output
    text = ran.report.fixed_cells()[3]
    assert text.count("jit_compile=True") == parts, text
    assert comments(text) == comments(source)
    assert not nb.run(text).rules
    ours = nb.value("np.array(tf.nest.flatten(result)), f.python_function.__doc__")
    nb.run(source.replace("jit_compile=True", ""))
    plain = nb.value("np.array(tf.nest.flatten(result)), f.python_function.__doc__")
    np.testing.assert_allclose(ours[0], plain[0], rtol=1e-5, atol=1e-6)
    assert ours[1] == plain[1]


def test_a_keras_training_step_keeps_its_signature_and_makes_its_slots(nb):
    ran = nb.check(
        """
        class Trainer:
            def __init__(self):
                self.net, self.adam = keras.layers.Dense(1), keras.optimizers.Adam(0.1)

            @tf.function(input_signature=[tf.TensorSpec((None, 2))], jit_compile=True)
            def step(self, x):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((self.net(x) - 5) ** 2)
                tf.print(loss, output_stream="file://losses")
                self.adam.apply(tape.gradient(loss, self.net.weights), self.net.weights)
                return loss
        trainer = Trainer()
        losses = [float(trainer.step(tf.ones((n, 2)))) for n in (1, 2, 2)]
        """,
        "--fix-all",
    )
    assert (ran.error, ran.rules) == (None, []), ran.output
    assert nb.value("losses[2] < losses[0], len(open('losses').readlines())") == (True, 3)
    assert nb.value("trainer.step.input_signature[0].shape.as_list()") == [None, 2]


def test_a_keras_mask_is_never_cut_off_by_a_split(nb):
    nb.run(SETUP)
    ran = nb.check("""
        embed = keras.layers.Embedding(5, 2, mask_zero=True)
        pool = keras.layers.GlobalAveragePooling1D()
        @tf.function(jit_compile=True)
        def f(ids):
            words = embed(ids)
            scale = median(words)
            return scale * pool(words)
        f(tf.constant([[1, 0]]))
    """)
    assert [fix.title for fix in ran.alarms[0].fixes] == ["Run `f` without XLA"]


def test_the_spanning_tree_can_also_be_decoded_outside(nb):
    ran = nb.check("""
        import tensorflow_text as text
        @tf.function(jit_compile=True)
        def parse(logits):
            arcs = tf.nn.log_softmax(logits)
            return text.max_spanning_tree([2], arcs)[1]
        heads = parse(tf.constant([[[1.0, 0.0], [5.0, 0.0]]]))
    """)
    _, outside = ran.alarms[0].fixes
    assert not nb.run(ran.report.fixed_cells([outside])[2]).rules
    assert nb.value("heads.numpy().tolist()") == [[0, 0]]
