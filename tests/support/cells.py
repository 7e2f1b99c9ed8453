"""Cells that the tests of several front ends share."""

SETUP = """
import keras
import numpy as np
import tensorflow as tf
import tensorflow_text as text
%load_ext tfdebug_ext
sizes, arcs = tf.constant([2]), tf.constant([[[1.0, 0.0], [5.0, 0.0]]])
"""

# The emoji is one character to Python, and two to JavaScript.
TREES = """%%tfcheck
@tf.function(jit_compile=True)
def decode(n, s):
    leaf, (_, heads) = "🌿", text.max_spanning_tree(n, s)
    return heads
print("heads:", decode(sizes, arcs).numpy().tolist())"""

DROPOUT_OFF = """%%tfcheck
model = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(tf.ones((1, 2))))
    model.weights[1].assign_add(tape.gradient(loss, model.weights[1]))
step()"""

LOOP = """%%tfcheck
@tf.function
def settle(x):
    with tf.name_scope("scale"):
        x = tf.nn.leaky_relu(tf.exp(x), alpha=0.25)
    for _ in tf.range(3):
        x = tf.tanh(x + 1.0)
    return x
@tf.function
def double(x):
    return x * 2.0
settle(tf.ones(2)), settle(tf.ones((4, 3))), double(tf.ones(5));"""
