"""A tensor of one graph is used outside it.

A tensor that is made while a function, loop or branch is traced is a node of that graph, not a
value. Kept in an attribute, a list or a cache, it is of no use to another trace or to eager code.
The finding tells where it was made, who holds it and where it was used.

## Broken

```python
import tensorflow as tf

history = []

@tf.function
def step(x):
    history.append(tf.square(x))

step(tf.constant(3.0))
result = history[0] + 1
```

## Fix safety

There is no fix yet, except for dropout masks (see `cached-dropout-mask`). Return the value from
the function, keep state in a `tf.Variable`, or make a constant outside the function.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import innermost, keys, severity_of
from tfdebug_ext.rules.leak.cached_dropout_mask import own_masks
from tfdebug_ext.rules.leak.in_call_dropout import maker
from tfdebug_ext.rules.leak.stores import find_store, tell


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    if not trace.foreign_uses:
        return
    masks = {story.holder for _, story, _ in own_masks(trace, probe)}
    # A Keras cell may draw one mask for each gate, all from one line.
    drawn_at = {probe.story(use.tensor).made for use in trace.mask_uses}
    for use in trace.foreign_uses:
        story = probe.story(use.tensor)
        if story.made in drawn_at or story.holder in masks:
            continue
        failure, store = trace.failure_of(use.function), find_store(story, trace)
        function = trace.by_key.get(use.function or 0) or maker(story, trace, probe)
        holder = story.holder.path if story.holder else ""
        nodes = [c.node for c in story.captures] + ([story.node] if story.node else [])
        yield Finding(
            rule="leaked-tensor",
            family="leak",
            severity=severity_of(failure),
            message=f"`{holder}` holds a tensor of a finished graph"
            if holder
            else "A tensor is used outside the graph that made it",
            explanation="A tensor that is made while a function, loop or branch is traced has no "
            "value outside it. Return it, keep it in a `tf.Variable`, collect a loop's values in "
            "a `tf.TensorArray`, or make it outside the function.",
            location=store.location
            if store
            else innermost(story.made or use.stack, trace).location(),
            story=tell(story, store, use.stack, trace.by_key.get(use.function or 0)),
            function=function.key if function else None,
            marks=tuple(Mark("leak", node, holder) for node in nodes),
            explains=keys(failure),
        )
