"""The Chu-Liu-Edmonds algorithm for a whole batch, in fixed shapes and O(M^2) work per graph.

Every node takes its best arc. Cycles are then contracted, one pair of groups per iteration and
all graphs in step, and the merges are undone in reverse to see where each cycle is broken.

A group of nodes lives in the slot of one of its members. Its *row* scores the best arc from each
outside source, and its *margin* scores its best root, both relative to the arc it has chosen.
In a forest, a group with a positive margin is a root. In a tree, only the *holder* is: the group
with the largest margin so far. That is the optimal forest when each root costs the holder's
margin, and margins only grow, so earlier contractions stay valid. No large constant is added to
the scores, which would round their differences away.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

# Scaling by a power of two is exact, and keeps differences of extreme scores from overflowing.
_HEADROOM = 2.0**-8
_ROOT = -1


class _Groups(NamedTuple):
    """The contracted graphs."""

    rows: tf.Tensor  # [B, M, M], by slot, before the chosen arc's score is taken off
    facts: tf.Tensor  # [B, M, 3], by slot: the chosen arc's score, the margin, and the arc's source
    slot: tf.Tensor  # [B, M], by node: its group
    component: tf.Tensor  # [B, M], by node: equal where chosen arcs connect two nodes
    turn: tf.Tensor  # [B, 3]: the group that absorbs next, the holder, and how many cycles are left


class _Merge(NamedTuple):
    """What it takes to undo one merge. The log stacks these along a leading axis."""

    record: tf.Tensor  # [B, 4]: kept slot, absorbed slot, kept source, absorbed has best root
    absorbed_wins: tf.Tensor  # [B, M], by source: its best arc enters the absorbed half


@functools.cache
def solver(dtype: tf.DType, forest: bool) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Return the function from sizes and scores to heads, all -1 for a graph with no tree.

    It is compiled whatever its caller is, because its updates are in place only under XLA.
    """

    def spanning_tree_heads(num_nodes: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        batch, width = tf.shape(scores)[0], tf.shape(scores)[1]
        # XLA cannot gather from an empty axis.
        more_graphs, more_nodes = tf.maximum(1 - batch, 0), tf.maximum(1 - width, 0)
        sizes = tf.pad(tf.where(num_nodes <= width, num_nodes, 0), [[0, more_graphs]])
        scores = tf.pad(scores, [[0, more_graphs], [0, more_nodes], [0, more_nodes]])
        return _solve(sizes, scores, forest)[:batch, :width]

    signature = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None] * 3, dtype)]
    compiled: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = tf.function(
        spanning_tree_heads, input_signature=signature, jit_compile=True, autograph=False
    )
    return compiled


def _solve(sizes: tf.Tensor, scores: tf.Tensor, forest: bool) -> tf.Tensor:
    batch, width = tf.shape(scores)[0], tf.shape(scores)[1]
    nodes = _nodes(scores)
    real = nodes < sizes[:, None]
    groups, cycles = _choose_arcs(scores, real, forest)

    def contract(step: tf.Tensor, groups: _Groups, log: _Merge) -> tuple[object, ...]:
        groups, merge = _merge(groups, cycles, forest)
        at = tf.stack([step, 0, 0])
        entries = (
            xla.dynamic_update_slice(old, new[None], at)
            for old, new in zip(log, merge, strict=True)
        )
        return step + 1, groups, _Merge(*entries)

    def expand(step: tf.Tensor, entering: tf.Tensor) -> tuple[object, ...]:
        return step - 1, _unmerge(entering, _Merge(*(tf.gather(part, step - 1) for part in log)))

    log = _Merge(tf.zeros([width, batch, 4], tf.int32), tf.zeros([width, batch, width], tf.bool))
    start = (tf.constant(0), groups, log)
    steps, groups, log = tf.while_loop(
        lambda step, groups, _: (step < width) & tf.reduce_any(groups.turn[:, 2] > 0),
        contract,
        start,
        shape_invariants=tf.nest.map_structure(_any_size, start),
    )
    _, margin, source = tf.unstack(groups.facts, 3, axis=2)
    is_root = _is_root(margin, groups.turn[:, 1:2], forest)
    entering = tf.where(is_root, _ROOT, tf.cast(source, tf.int32))
    _, entering = tf.while_loop(lambda step, _: step > 0, expand, (steps, entering))
    heads = tf.where(real & tf.not_equal(entering, _ROOT), entering, nodes)
    return tf.where(real & _is_tree(heads, scores, real, forest), heads, -1)


def _choose_arcs(scores: tf.Tensor, real: tf.Tensor, forest: bool) -> tuple[_Groups, tf.Tensor]:
    """Give every node its best arc, and list one node of each cycle that results, from place 1."""
    nodes = _nodes(scores)
    own = tf.broadcast_to(nodes, tf.shape(real))
    is_arc = real[:, None, :] & tf.not_equal(nodes[:, :, None], nodes[:, None, :])
    arcs = _usable(scores, is_arc)
    # Finding the sources takes a copy of the arcs, so its type is the narrowest that holds them.
    best, source = tf.cond(
        tf.shape(scores)[1] <= 256, lambda: _best(arcs, tf.uint8), lambda: _best(arcs)
    )
    roots = _usable(tf.gather(scores, own, axis=2, batch_dims=2), real)
    margin = tf.where(real, roots - best[:, :, 0], _missing(scores))
    source, holder = source[:, :, 0], _best(margin)[1]

    is_end = _is_root(margin, holder, forest) | ~real
    landing, lowest = _follow(tf.where(is_end, own, source))
    component = _at(lowest, landing)
    is_listed = tf.cast(tf.equal(component, nodes) & ~is_end, tf.int32)
    place = tf.cumsum(is_listed, axis=1) * is_listed
    cycles = tf.tensor_scatter_nd_max(tf.pad(own * 0, [[0, 0], [0, 1]]), _in_graph(place), own)
    left = tf.reduce_sum(is_listed, axis=1, keepdims=True)
    facts = tf.stack([best[:, :, 0], margin, tf.cast(source, scores.dtype)], axis=2)
    turn = tf.concat([_at(cycles, left), holder, left], axis=1)
    return _Groups(arcs, facts, own, component, turn), cycles


def _merge(groups: _Groups, cycles: tf.Tensor, forest: bool) -> tuple[_Groups, _Merge]:
    """Let the current group absorb the group that its chosen arc comes from."""
    kept, holder, left = tf.split(groups.turn, 3, axis=1)
    active = left > 0
    known = _at(groups.facts, groups.turn[:, :2])
    kept_score, kept_margin, kept_source = _facts(known[:, 0])
    _, holder_margin, holder_source = _facts(known[:, 1])
    # A finished graph merges a group with itself, and `active` keeps its result as it is.
    absorbed = tf.where(active, _at(groups.slot, kept_source), kept)
    absorbed_score, absorbed_margin, inherited = _facts(_at(groups.facts, absorbed)[:, 0])
    pair = tf.concat([kept, absorbed], axis=1)
    rows = _at(groups.rows, pair)
    kept_row, absorbed_row = rows[:, 0] - kept_score, rows[:, 1] - absorbed_score

    slot = tf.where(tf.equal(groups.slot, absorbed), kept, groups.slot)
    row = tf.where(tf.equal(slot, kept), _missing(kept_row), tf.maximum(kept_row, absorbed_row))
    best, best_source = _best(row)
    # Until the cycle closes, the group keeps following it; that arc ties with the best, at zero.
    closed = active & tf.equal(_at(slot, inherited), kept)
    margin = tf.where(active, tf.maximum(kept_margin, absorbed_margin) - best, kept_margin)
    source = tf.where(closed, best_source, inherited)
    fact = tf.concat([best, margin, tf.cast(source, best.dtype)], axis=1)
    facts = tf.tensor_scatter_nd_update(groups.facts, _in_graph(kept), fact[:, None])
    rows = tf.tensor_scatter_nd_update(groups.rows, _in_graph(kept), row[:, None])

    if forest:
        chooser, rooted = kept, closed & (margin > 0)
    else:
        takes_over = closed & (margin > holder_margin)
        chooser, holder = tf.where(takes_over, holder, kept), tf.where(takes_over, kept, holder)
        source, rooted = tf.where(takes_over, holder_source, source), tf.zeros_like(closed)

    # An arc from the chooser's own component makes a new cycle; any other joins two components.
    here, there = _at(groups.component, chooser), _at(groups.component, source)
    joins = closed & ~rooted & tf.not_equal(here, there)
    component = tf.where(
        tf.equal(groups.component, tf.where(joins, here, -1)), there, groups.component
    )
    current = tf.where(joins | rooted, _at(cycles, tf.maximum(left - 1, 0)), chooser)
    turn = tf.concat([current, holder, left - tf.cast(joins | rooted, tf.int32)], axis=1)

    absorbed_roots = tf.cast(active & (absorbed_margin >= kept_margin), tf.int32)
    return (
        _Groups(rows, facts, slot, component, turn),
        _Merge(
            tf.concat([pair, kept_source, absorbed_roots], axis=1),
            active & (absorbed_row >= kept_row),
        ),
    )


def _facts(group: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    score, margin, source = tf.split(group, 3, axis=1)
    return score, margin, tf.cast(source, tf.int32)


def _unmerge(entering: tf.Tensor, merge: _Merge) -> tf.Tensor:
    """Hand the arc that enters a group to one half; the other keeps the arc it had chosen."""
    nodes = _nodes(entering)
    kept, absorbed, kept_source, absorbed_roots = tf.split(merge.record, 4, axis=1)
    source = _at(entering, kept)
    moves = tf.where(
        tf.equal(source, _ROOT), absorbed_roots > 0, _at(merge.absorbed_wins, tf.maximum(source, 0))
    )
    entering = tf.where(moves & tf.equal(nodes, absorbed), source, entering)
    return tf.where(moves & tf.equal(nodes, kept), kept_source, entering)


def _is_tree(heads: tf.Tensor, scores: tf.Tensor, real: tf.Tensor, forest: bool) -> tf.Tensor:
    """Check the answer `[B, 1]`, since the search ends in an arbitrary state if there is none."""
    is_root = tf.equal(heads, _nodes(heads)) & real
    exists = tf.math.is_finite(tf.gather(scores, heads, axis=2, batch_dims=2))
    sound = exists & _at(is_root, _follow(heads)[0])
    roots = tf.reduce_sum(tf.cast(is_root, tf.int32), axis=1, keepdims=True)
    return tf.reduce_all(sound | ~real, axis=1, keepdims=True) & ((roots <= 1) | forest)


def _follow(parent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Jump at least M arcs from each node; return where that lands and the lowest node passed."""
    # All graphs' nodes are numbered in one run, since a flat gather is the quickest.
    first = tf.range(tf.shape(parent)[0])[:, None] * tf.shape(parent)[1]
    flat = tf.reshape(parent + first, [-1])
    _, *reached = tf.while_loop(
        lambda reach, *_: reach < tf.shape(parent)[1],
        lambda reach, to, low: (2 * reach, tf.gather(to, to), tf.minimum(low, tf.gather(low, to))),
        (1, flat, flat),
    )
    landing, lowest = (tf.reshape(each, tf.shape(parent)) - first for each in reached)
    return landing, lowest


def _best(values: tf.Tensor, counter: tf.DType = tf.float32) -> tuple[tf.Tensor, tf.Tensor]:
    """The maximum and its index, keeping the last axis. `tf.argmax` is far slower under XLA."""
    best = tf.reduce_max(values, axis=-1, keepdims=True)
    index = tf.cast(tf.range(tf.shape(values)[-1]), counter)
    marked = tf.where(tf.equal(values, best), index, tf.zeros([], counter))
    return best, tf.cast(tf.reduce_max(marked, axis=-1, keepdims=True), tf.int32)


def _is_root(margin: tf.Tensor, holder: tf.Tensor, forest: bool) -> tf.Tensor:
    return margin > 0 if forest else tf.equal(_nodes(margin), holder)


def _usable(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    return tf.where(allowed & tf.math.is_finite(scores), scores * _HEADROOM, _missing(scores))


def _missing(like: tf.Tensor) -> tf.Tensor:
    return tf.constant(-math.inf, like.dtype)


def _nodes(like: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(like)[1])[None]


def _at(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, index, axis=1, batch_dims=1)


def _in_graph(index: tf.Tensor) -> tf.Tensor:
    """Pair each index `[B, N]` with the number of its graph, as scatter wants it."""
    graphs = tf.broadcast_to(tf.range(tf.shape(index)[0])[:, None], tf.shape(index))
    return tf.stack([graphs, index], axis=2)


def _any_size(tensor: tf.Tensor) -> tf.TensorShape:
    return tf.TensorShape([None] * tensor.shape.rank)
