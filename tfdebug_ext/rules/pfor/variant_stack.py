"""pfor cannot stack a variant tensor, such as the list in which a loop saves its steps.

A jacobian or `vectorized_map` runs many rows at once by stacking every tensor. Loops and branches
keep their saved values in variant tensors, and pfor can stack only some of those; under XLA it can
stack none. A stack that works is marked in the graph, and is no finding.

## Broken

```python
import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3, 2)), keras.layers.Dense(2), keras.layers.LSTM(2)])

def gradient(clip):
    with tf.GradientTape() as tape:
        score = tf.reduce_sum(model(clip[None]))  # one example
    return tape.gradient(score, model.trainable_variables)

result = tf.function(lambda clips: tf.vectorized_map(gradient, clips))(tf.ones((4, 3, 2)))
```

## Fixed

```python
import keras
import tensorflow as tf
from tfdebug_ext.layers import MaskedLSTM

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3, 2)), keras.layers.Dense(2), MaskedLSTM(2)])

def gradient(clip):
    with tf.GradientTape() as tape:
        score = tf.reduce_sum(model(clip[None]))  # one example
    return tape.gradient(score, model.trainable_variables)

result = tf.function(lambda clips: tf.vectorized_map(gradient, clips))(tf.ones((4, 3, 2)))
```

## Fix safety

| Cause | Fix |
| --- | --- |
| A recurrent layer | `MaskedLSTM` or `MaskedGRU`, `safe`. `unroll=True` for up to 32 steps, `review`, because the layer then refuses sequences of unknown length |
| `if`, `tf.cond`, `tf.switch_case` | `tf.where`, `review`, because every arm then runs. An arm that can give NaN reads guarded inputs, so no derivative changes. Not where an arm has an effect or may raise |
| `tf.map_fn` | `tf.vectorized_map`, `safe` |
| `tf.scan`, or `for` over `tf.range` | Unrolled, for up to 32 steps, `review` |
| A growing `TensorArray` | Its size, as under `growing-tensorarray` |
| `TensorArray.concat` | `stack` and a reshape, `review` |
| Any | Last of all, a loop over the rows: `experimental_use_pfor=False` or `tf.map_fn`, `safe` |

## By hand

Replace the loop or the branch by ops on whole tensors, or run the rows in a loop, with `tf.map_fn`
or `experimental_use_pfor=False`.
"""  # noqa: E501

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.graph import LOOP_OPS, Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.model.vectorization import Vectorization
from tfdebug_ext.rules.support import pfor_calls, recurrent, variant_goals
from tfdebug_ext.rules.support.common import call_named, innermost, keys, point, severity_of
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.goals import Goal, first, offer
from tfdebug_ext.rules.support.pfor_calls import is_stacked_list
from tfdebug_ext.rules.support.tensor_lists import growing_arrays, sized

_SAVED = (
    "A loop or branch saves the values that its gradient needs in a list (a `variant` tensor). "
    "To run many rows at once, TensorFlow's vectorizer, pfor, has to stack one list for each row."
)
_CAUSES = {
    "loop variant indices": "Each row writes to another place of a `TensorArray`, and pfor keeps "
    "one array for all rows.",
    "TensorListSplit": "pfor cannot vectorize the gradient of `TensorArray.concat`.",
    "TensorListResize": "pfor cannot vectorize the gradient of a `TensorArray` that grows.",
    "Dataset": "pfor cannot make one dataset for each row.",
    "OptionalHasValue": "pfor cannot test an `Optional` row by row.",
    "list with 0 elements": "pfor makes one list for all rows, which cannot grow, nor have "
    "another length in each row. A loop whose length differs between the rows saves its steps in "
    "such a list.",
}


@dataclass(frozen=True)
class _Cause:
    subject: str
    location: Location
    goals: Sequence[Goal] = ()
    story: tuple[Step, ...] = ()
    node: NodeRef | None = None


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    last = {vectorization.function: vectorization for vectorization in trace.vectorizations}
    for key, vectorization in last.items():
        failure = trace.failure_of(key)
        if vectorization.failed_at and vectorization.failed_on_variant:
            node, said = vectorization.failed_at, vectorization.error or ""
        elif failure and failure.node and failure.phase == "running":
            node, said = failure.node, failure.message
            if "list with 0 elements" not in said or not probe.origin(node).vectorized:
                continue
        else:
            continue
        why = next((text for sign, text in _CAUSES.items() if sign in said), _SAVED)
        gist = said.split(" name: ")[0].split(" for '")[0].split(" (<tf.")[0].split(" for <tf.")[0]
        reason = f"{why} TensorFlow says: {gist.rstrip('.')}."
        yield _finding(vectorization, node, reason, failure, trace, probe)
    for compilation in compilations(trace, probe):
        for blocker in compilation.blockers:
            if blocker.node and is_stacked_list(blocker.node, compilation.graph, probe):
                reason = f"{_SAVED} {compilation.why}, and XLA cannot compile such a stack."
                failure = compilation.failure if compilation.met(blocker) else None
                function = compilation.function
                vectorization = last.get(function.key) or Vectorization(
                    0, function.key, (), None, None, (), (), None, False, None
                )
                yield _finding(vectorization, blocker.node, reason, failure, trace, probe)
                break


def _finding(
    vectorization: Vectorization,
    node: NodeRef,
    reason: str,
    failure: Failure | None,
    trace: Trace,
    probe: Probe,
) -> Finding:
    function = trace.by_key[vectorization.function]
    culprit, graph = pfor_calls.culprit(node, function.key, trace, probe), probe.graph(function.key)
    cause = (
        _layer(culprit, function, trace, probe)
        or _array(culprit, function, graph, trace, probe)
        or _branch(culprit, function, trace, probe)
        or _loop(culprit, graph, trace, probe)
    )
    shown = node if node.graph in graph.parts else cause.node
    here = [pfor_calls.vectorized_here(vectorization, trace)] if vectorization.stack else []
    finding = Finding(
        rule="variant-stack",
        family="pfor",
        severity=severity_of(failure),
        message=f"pfor cannot vectorize {'the gradient of ' if culprit.origin.gradient else ''}"
        + cause.subject,
        explanation=reason,
        location=cause.location,
        story=(*cause.story, *here),
        predicted=failure is None and function.predicted,
        function=function.key,
        marks=(Mark("variant", shown, cause.location.brief),) if shown else (),
        explains=keys(failure),
    )
    return offer(
        finding, *cause.goals, partial(pfor_calls.as_a_loop, vectorization.call, trace, probe)
    )


def _layer(
    culprit: pfor_calls.Culprit, function: Function, trace: Trace, probe: Probe
) -> _Cause | None:
    looped = recurrent.vectorized_loops(function.key, trace)
    guilty = next((call for call in looped if call.key == culprit.origin.layer_call), None)
    if guilty is None and culprit.is_vague:
        guilty = next(iter(looped), None)  # `tf_keras` runs its loop in a function of its own.
    if guilty is None:
        return None
    # Every looping layer in the pass would fail in turn, so the fix takes all that it can.
    gated = [call for call in looped if call.layer.stock_rnn in ("LSTM", "GRU")]
    stock = [call for call in looped if recurrent.is_stock(call.layer)]
    return _Cause(
        f"the {guilty.layer.kind} layer `{guilty.layer.name}`",
        recurrent.locate(guilty, trace, probe),
        (
            partial(recurrent.masked, gated if guilty in gated else [guilty], trace, probe),
            partial(recurrent.unrolled, stock if guilty in stock else [guilty], trace, probe),
        ),
        (Step("the forward pass", innermost(guilty.stack, trace, function).location()),),
        guilty.node,
    )


def _array(
    culprit: pfor_calls.Culprit, function: Function, graph: Graph, trace: Trace, probe: Probe
) -> _Cause | None:
    origin = culprit.origin
    if origin.op == "TensorListConcatV2":
        goal = partial(variant_goals.stacked, culprit.frame, graph, trace, probe)
        return _Cause("`TensorArray.concat`", culprit.location, [goal])
    for array in growing_arrays(function, graph, probe) if origin.op == "TensorListSetItem" else ():
        if probe.origin(array.write).stack == origin.stack:
            made = innermost(probe.origin(array.made).stack, trace, function)
            return _Cause(
                "a growing `TensorArray`",
                point(made, call_named(made, probe, "TensorArray")),
                [partial(sized, made, origin.stack, array.element, trace, probe)],
            )
    return None


def _branch(
    culprit: pfor_calls.Culprit, function: Function, trace: Trace, probe: Probe
) -> _Cause | None:
    if culprit.origin.op in LOOP_OPS or culprit.origin.op.startswith("TensorList"):
        return None
    traced = probe.pfor.branches(function.key)
    guilty = [b for b in traced if b.stack[-1:] == (culprit.frame,)][-1:]
    location = culprit.location
    if not guilty and culprit.is_vague:
        # The branch is in a function that an eager tape recorded as a whole.
        others = (b for f in trace.functions for b in probe.pfor.branches(f.key) if f.definition)
        traced = tuple(b for b in others if b.has_variants and b.stack)
        guilty = [*traced[-1:]]
        location = guilty[0].stack[-1].location() if guilty else location
    if not guilty:
        return None
    # Each would fail in turn. One that cannot go with the branch around it goes before it.
    rest = [b for b in reversed(traced) if b.has_variants and b is not guilty[0]]
    goals = (partial(variant_goals.selected, [b, *rest], trace, probe) for b in (*guilty, *rest))
    subject = f"`{culprit.name}`" if culprit.name and "cond" in culprit.name else "this branch"
    return _Cause(subject, location, [first(*goals)])


def _loop(culprit: pfor_calls.Culprit, graph: Graph, trace: Trace, probe: Probe) -> _Cause:
    kind = "loop" if culprit.origin.op in LOOP_OPS else "line"
    goal = partial(variant_goals.without_loop, culprit.frame, graph, trace, probe)
    return _Cause(f"`{culprit.name}`" if culprit.name else f"this {kind}", culprit.location, [goal])
