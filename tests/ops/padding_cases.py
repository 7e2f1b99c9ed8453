"""Functions of `x: [2, length, 3]` that `bucketed` must get right, and others it must refuse."""

import keras
import numpy as np
import tensorflow as tf

_rng = np.random.default_rng(0)
W = tf.constant(_rng.normal(size=(3, 3)), tf.float32)
TABLE = tf.constant(_rng.normal(size=(128, 3)), tf.float32)
COUNTER = tf.Variable(0)


def length(x):
    return tf.shape(x)[1]


def ids(x):
    return tf.cast(tf.abs(x[:, :, 0]) * 7, tf.int32) % 3


def layer(kind, *args, **kwargs):
    keras.utils.set_random_seed(0)
    return kind(*args, **kwargs)


def built(kind, *args, **kwargs):
    made = layer(kind, *args, **kwargs)
    made.build((None, None, 3))
    return made


def gradient(function, *layers):
    """The gradients of `function` for its input, a weight upstream and those of `layers`."""

    def gradients(x):
        weights = [x, W, *(w.value for each in layers for w in each.trainable_weights)]
        with tf.GradientTape() as tape:
            tape.watch([x, W])
            loss = tf.reduce_sum(tf.sin(function(x @ W + 0.5)))
        return [tf.convert_to_tensor(each) for each in tape.gradient(loss, weights)]

    return gradients


def recurrence(x, index=lambda t: t, start=0):
    state = tf.zeros((2, 3))
    for t in tf.range(start, length(x)):
        state = tf.tanh(x[:, index(t)] + state @ W)
    return state


def while_loop(x):
    t, state = 0, tf.zeros((2, 3))
    while t < length(x):
        state = tf.tanh(tf.gather(x, t, axis=1) + state @ W)
        t += 1
    return state


def early_exit(x):
    state = tf.zeros((2, 3))
    for t in tf.range(length(x)):
        state += tf.abs(x[:, t])
        if tf.reduce_sum(state) > 40:
            break
    return state


def over_rows(x):
    state = tf.zeros((2, 3))
    for row in tf.transpose(x, [1, 0, 2]):
        state = tf.tanh(row + state @ W)
    return state


def collected(x):
    states, state = tf.TensorArray(tf.float32, length(x)), tf.zeros((2, 3))
    for t in tf.range(length(x)):
        state = tf.tanh(x[:, t] + state @ W)
        states = states.write(t, state)
    return states.stack()


def growing(x):
    states = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for t in tf.range(length(x)):
        states = states.write(t, x[:, t])
    return states.stack()


def refined(x):
    for _ in tf.range(3):
        x = tf.tanh(x - tf.reduce_mean(x, 1, keepdims=True))
    return x


def walks_backwards(x):
    state = tf.zeros((2, 3))
    index = 0
    for _ in tf.range(length(x)):
        state += x[:, index]
        index -= 1
    return state


def attention(x):
    return tf.nn.softmax(tf.matmul(x @ W, x, transpose_b=True)) @ x


def cross_entropy(x):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ids(x), x)


def bounded_while(x):
    return tf.while_loop(
        lambda t, _: t < length(x),
        lambda t, state: (t + 1, tf.tanh(x[:, t] + state @ W)),
        (0, tf.zeros((2, 3))),
        maximum_iterations=length(x),
    )[1]


def every_other(x):
    state = tf.zeros((2, 3))
    for t in tf.range(0, length(x), 2):
        state = tf.tanh(x[:, t] + state @ W)
    return state


def over_batch(x):
    total = 0.0
    for row in tf.range(2):
        total += tf.reduce_mean(tf.gather(x, row))
    return total


def through_variable(x):
    COUNTER.assign(length(x))
    return tf.range(COUNTER)[-1]


def branch(x):
    return tf.cond(length(x) > 6, lambda: x * 2, lambda: x - tf.reduce_max(x))


LSTM = built(keras.layers.LSTM, 4)
GRU = built(keras.layers.GRU, 4, return_sequences=True)
BACKWARDS = built(keras.layers.LSTM, 4, go_backwards=True)
DENSE = built(keras.layers.Dense, 4, activation="gelu")
NORM = built(keras.layers.LayerNormalization)
CONV = built(keras.layers.Conv1D, 2, 3, padding="same")
EMBED = built(keras.layers.Embedding, 3, 3, mask_zero=True)
HEADS = layer(keras.layers.MultiHeadAttention, 2, 4)
HEADS.build((None, None, 3), (None, None, 3))

REDUCTIONS = (
    tf.reduce_sum,
    tf.reduce_max,
    tf.reduce_min,
    tf.reduce_prod,
    tf.reduce_mean,
    tf.reduce_logsumexp,
    tf.math.reduce_std,
)

SAFE = {
    "reductions": lambda x: [f(tf.tanh(x), axis) for f in REDUCTIONS for axis in (None, -2, 2)],
    "any and all": lambda x: (tf.reduce_all(x != 1.0, 1), tf.reduce_any(x == 1.0, 1)),
    "argmax": lambda x: (
        tf.argmax(-tf.abs(x - 1), 1),
        tf.argmin(tf.abs(x - 1), 1),
        tf.argmax(x, 2),
    ),
    "softmax": lambda x: (tf.nn.softmax(x, 1), tf.nn.log_softmax(x, 1), tf.nn.softmax(x)),
    "cumsum": lambda x: (
        tf.cumsum(x, 1),
        tf.cumsum(x, 1, reverse=True),
        tf.cumsum(x, 2),
    ),
    "contractions": lambda x: (
        tf.einsum("bld,ble->bde", x, x),
        tf.einsum("...d,de->...e", x, W),
        tf.tensordot(x, W, 1),
    ),
    "steps": lambda x: (x[:, 0], x[:, length(x) - 1], tf.gather(x, length(x) - 1, axis=1)),
    "differences": lambda x: tf.reduce_mean(x[:, 1:] - x[:, :-1], 1),
    "other axes": lambda x: (
        x[-1],
        x[..., ::-1],
        x[:, None, :, 1:],
        tf.reverse(x, [2]),
        tf.gather(x, tf.argmax(x[:, 0, 0])),
    ),
    "joins": lambda x: (
        tf.concat([x, x], -1),
        tf.concat([x[:, 0][:, None], x], 1),
        tf.stack([x, x], 1),
    ),
    "splits": lambda x: (
        tf.unstack(x, axis=2),
        tf.split(x, 3, -1),
        tf.split(x, [1, 2], 2),
        tf.squeeze(x[:1], 0),
    ),
    "reshapes": lambda x: [
        tf.reshape(x, shape) for shape in ([-1], [-1, 3], [2, -1], [2, length(x), 3, 1])
    ],
    "reshape and back": lambda x: tf.reshape(tf.reshape(x, [-1, 3]) @ W, tf.shape(x)),
    "fills": lambda x: (
        tf.zeros_like(x),
        tf.ones([length(x), 2]),
        tf.broadcast_to(W[0], tf.shape(x)),
    ),
    "sizes": lambda x: (tf.size(x), tf.shape(x), x / tf.cast(length(x), tf.float32)),
    "positions": lambda x: x + tf.gather(TABLE, tf.range(length(x))),
    "sequence mask": lambda x: tf.where(tf.sequence_mask([1, 2], length(x))[..., None], x, 0.0),
    "tile and pad": lambda x: (
        tf.tile(x, [2, 1, 2]),
        tf.tile(W[None, :1], [2, length(x), 1]),
        tf.pad(x, [[0, 0], [1, 2], [1, 0]], constant_values=3.0),
    ),
    "lookups": lambda x: (
        tf.one_hot(ids(x), 3),
        tf.gather(x, [2, 0], axis=2),
        tf.gather(x, ids(x), batch_dims=2),
    ),
    "causal mask": lambda x: tf.linalg.band_part(tf.ones([length(x), length(x)]), -1, 0) @ x,
    "dense cross entropy": lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-x), x),
    "while": while_loop,
    "break": early_exit,
    "previous step": lambda x: recurrence(x, lambda t: t - 1, start=1),
    "for over a tensor": over_rows,
    "for over the batch": over_batch,
    "map_fn": lambda x: tf.map_fn(lambda row: tf.reduce_mean(row, 0), x),
    "masked LSTM": lambda x: LSTM(EMBED(ids(x))),
    "causal attention": lambda x: HEADS(x, x, use_causal_mask=True),
    "convolution": lambda x: (CONV(x), tf.nn.conv1d(x, W[:2, :, None], 1, "VALID")),
    "gradient of a mean": gradient(lambda x: tf.reduce_mean(x, 1)),
    "gradient of slices": gradient(lambda x: tf.concat([x[:, 1:], x[:, :-1]], 2) * x[0, 0, 0]),
    "gradient of a nested function": gradient(tf.function(attention, reduce_retracing=True)),
    "gradient of cross entropy": gradient(cross_entropy),
    "gradient of a for loop": gradient(recurrence),
    "gradient of a while loop": gradient(bounded_while),
    "gradient of a TensorArray": gradient(collected),
    "gradient of a padded loop variable": gradient(refined),
    "gradient of a branch": gradient(branch),
    "gradient of LSTM": gradient(lambda x: LSTM(x), LSTM),
    "gradient of masked GRU": gradient(lambda x: GRU(x, mask=ids(x) > 0), GRU),
    "gradient of Dense": gradient(lambda x: DENSE(NORM(x)), DENSE, NORM),
    "gradient of attention": gradient(lambda x: HEADS(x, x), HEADS),
}

# With what the refusal must say.
UNSAFE = {
    "last step": (lambda x: x[:, -1], "StridedSlice counts from the end"),
    "last steps": (lambda x: x[:, -2:], "StridedSlice counts from the end"),
    "last output": (lambda x: GRU(x)[:, -1], "StridedSlice counts from the end"),
    "last collected": (lambda x: collected(x)[-1], "StridedSlice counts from the end"),
    "last in a nested function": (
        lambda x: tf.function(lambda y: y[-1])(tf.transpose(x, [1, 0, 2])),
        "StridedSlice",
    ),
    "last in a branch": (
        lambda x: tf.cond(x[0, 0, 0] > 0, lambda: x[:, 0], lambda: x[:, -1]),
        "StridedSlice",
    ),
    "last position": (lambda x: tf.range(length(x))[-1], "StridedSlice counts from the end"),
    "length kept in a variable": (through_variable, "Range"),
    "first steps": (lambda x: x[:, :2], "StridedSlice cuts"),
    "stride": (lambda x: x[:, ::2], "StridedSlice reverses or strides"),
    "next step": (lambda x: recurrence(x, lambda t: t + 1), "StridedSlice has an index"),
    "step before the first": (
        lambda x: recurrence(x, lambda t: t - 1),
        "StridedSlice has an index",
    ),
    "falling index": (walks_backwards, "StridedSlice has an index"),
    "index from data": (lambda x: tf.gather(x, ids(x)[0, 0], axis=1), "GatherV2 has an index"),
    "reverse": (lambda x: tf.reverse(x, [1]), "ReverseV2 reverses"),
    "go_backwards": (lambda x: BACKWARDS(x), "ReverseV2 reverses"),
    "roll": (lambda x: tf.roll(x, 1, 1), "Roll is not known"),
    "split of the length": (lambda x: tf.split(x, [1, -1], 1), "SplitV splits"),
    "exclusive cumsum": (lambda x: tf.cumsum(x, 1, exclusive=True), "Cumsum with exclusive"),
    "row chosen at run time": (lambda x: x[tf.argmax(x[:, 0, 0])], "cannot take a run-time index"),
    "empty slice": (lambda x: x[:0], "StridedSlice makes an empty tensor"),
    "squeeze": (lambda x: tf.squeeze(x[:1]), "Squeeze without an axis"),
    "ones_like": (lambda x: tf.raw_ops.OnesLike(x=x), "OnesLike"),
    "eye": (lambda x: tf.eye(length(x)), "Fill takes a size"),
    "dropout": (lambda x: tf.nn.experimental.stateless_dropout(x, 0.5, [1, 2]), "other numbers"),
    "growing TensorArray": (growing, "TensorListSetItem grows"),
    "gradient of a strided loop": (gradient(every_other), "EmptyTensorList cannot be sized"),
    "gradient of the last step": (gradient(lambda x: x[:, length(x) - 1]), "loses the length"),
}
