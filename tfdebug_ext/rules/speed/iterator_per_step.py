"""Each step makes a new iterator over a dataset, and takes only its first batch.

The pipeline starts again each time, and fills its shuffle buffer again. Without a shuffle, every
step gets the same batch. Looking at one batch for each epoch is no alarm.

## Broken

```python
import tensorflow as tf

batches = tf.data.Dataset.range(40).shuffle(40).batch(4)
total = tf.function(tf.reduce_sum)
for step in range(12):
    total(next(iter(batches)))
```

## Fixed

```python
import tensorflow as tf

batches = tf.data.Dataset.range(40).shuffle(40).batch(4)
total = tf.function(tf.reduce_sum)
batches_iterator = iter(batches.repeat())
for step in range(12):
    total(next(batches_iterator))
```

## Fix safety

It is `review`: the steps go through the whole dataset, again and again, so they get other batches.

## By hand

Make the iterator once, before the loop, as `iter(dataset.repeat())`, and call `next` on that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, flow, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.timing import Repeat
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import move
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import repeats
from tfdebug_ext.rules.support.goals import offer, program_of

MIN_STEPS = 10
MIN_SHARE_WITHOUT_FUNCTIONS = 0.05
_NEXT = ("next", "get_next", "__next__")
Taking = ast.Call | ast.For
"""The call that makes the iterator, or the loop that does."""


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    for repeat, call in repeats.alike(trace, MIN_STEPS, "iterate"):
        taking = _takes_one(program, repeat, call)
        if taking is None or not repeats.is_per_step(repeat, trace):
            continue
        # Eager steps are not counted, so only its share of the time tells them from epochs.
        if not trace.functions and repeat.seconds < MIN_SHARE_WITHOUT_FUNCTIONS * trace.seconds:
            continue
        finding = Finding(
            rule="iterator-per-step",
            family="speed",
            severity="warning",
            message=f"The dataset is started again {repeat.count:,} times, for one batch each time",
            explanation="Unless it is shuffled, that is the same batch every time. Making the "
            f"iterators took {repeat.seconds:.2f} s, and each had to fill its buffers again.",
            location=syntax.location(taking.iter if isinstance(taking, ast.For) else taking),
        )
        yield offer(finding, partial(_make_once, program, taking))


def _takes_one(program: Program, repeat: Repeat, call: ast.Call | None) -> Taking | None:
    statement = syntax.statement_at(repeat.sites[-1].frame)
    if call and syntax.last_name(call.func) in ("iter", "as_numpy_iterator", "__iter__"):
        readers = [syntax.parent(each) for each in dataflow.consumers(program, call)]
        names = [syntax.last_name(getattr(each, "func", each)) for each in readers]
        is_once = len(readers) == 1 and names[0] in _NEXT
        if is_once and readers[0] and flow.loops_around(readers[0]) == flow.loops_around(call):
            return call
    if isinstance(statement, ast.For):
        is_one = _uncut(statement.iter) is not statement.iter
        return statement if is_one or isinstance(statement.body[-1], ast.Break) else None
    return None


def _uncut(dataset: ast.expr) -> ast.expr:
    """Returns `rows` for `rows.take(1)`."""
    match dataset:
        case ast.Call(func=ast.Attribute(value=whole, attr="take"), args=[ast.Constant(value=1)]):
            return whole
    return dataset


def _make_once(program: Program, taking: Taking) -> Fix:
    patch, node = Patch(program), taking.iter if isinstance(taking, ast.For) else taking
    match node:
        case ast.Call(func=ast.Attribute(value=dataset, attr="as_numpy_iterator")):
            template = "{}.repeat().as_numpy_iterator()"
        case (
            ast.Call(func=ast.Name(id="iter"), args=[dataset])
            | ast.Call(func=ast.Attribute(value=dataset, attr="__iter__"))
            | dataset
        ):
            template = "iter({}.repeat())"
    dataset = _uncut(dataset)
    name = patch.fresh(f"{syntax.last_name(dataset) or 'batch'}_iterator", node)
    line = f"{name} = {template.format(patch.operand(dataset))}"
    loops = [loop for loop in flow.loops_around(node) if isinstance(loop, syntax.Loop)]
    steady = [loop for loop in loops if not scopes.free_names(dataset) & scopes.bound_names(loop)]
    if steady:
        patch.insert_before(steady[-1], line)
    elif varying := move.varying_reads(dataset):
        raise Refusal(f"`{varying[0].id}` is set anew for each call")
    else:
        move.to_top(patch, dataset, line)
    patch.replace(node, f"[next({name})]" if isinstance(taking, ast.For) else name)
    effect = "The steps go through the whole dataset, again and again, so they get other batches."
    return patch.fix("Make the iterator once", effect)
