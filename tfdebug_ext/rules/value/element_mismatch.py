"""A dataset's elements are not what a function that it maps takes, or what a generator declares.

A dataset passes each item of a tuple as an argument of its own. A generator's elements must have
the shapes that `from_generator` is told.

## Broken

```python
import tensorflow as tf

pairs = tf.data.Dataset.from_tensor_slices(([1.0, 2.0], [0, 1]))
result = list(pairs.map(lambda x: x / 2))
```

## Fixed

```python
import tensorflow as tf

pairs = tf.data.Dataset.from_tensor_slices(([1.0, 2.0], [0, 1]))
result = list(pairs.map(lambda x, y: (x / 2, y)))
```

## Fix safety

It is `review`. A function that takes its argument apart gets the whole tuple. Any other is given
the first item, and the label is passed on.

## By hand

Print the dataset's `element_spec`. Give the function one parameter for each of its items, or
declare what the generator really yields.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, calls, dataflow, syntax
from tfdebug_ext.model.data import Tensor
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import count
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, operands
from tfdebug_ext.rules.support.operands import Case, Sizes

RULE = "element-mismatch"
_YIELDED = re.compile(r"yielded an element of shape \((.*?)\) where an element of shape \((.*?)\)")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "data", "op"):
        if case.clash.wanted:
            yield from _parameters(case)
        elif "`generator` yielded" in case.clash.message:
            yield _generator(case)


def _parameters(case: Case) -> Iterator[Finding]:
    clash, parts = case.clash, len(case.clash.wanted)
    for call in syntax.calls_at(case.frame):
        given = call.args[0] if call.args and syntax.last_name(call.func) == clash.name else None
        functions = calls.functions_of(case.program, given) if given else []
        if given is None or len(functions) != 1:
            continue
        signature = arguments.signature_of(functions[0])
        try:
            signature.bind(*range(parts))
        except TypeError:
            yield case.finding(
                RULE,
                f"the function takes {count(len(signature.parameters), 'argument')}, and each "
                f"element has {count(parts, 'item')}",
                f"`{clash.name}` passes each item of a tuple as an argument of its own, and a "
                "dictionary or a single tensor as one.",
                at=given,
                shapes=[
                    operands.row(f"item {n}", Tensor(0, "", shape))
                    for n, shape in enumerate(clash.wanted, 1)
                ],
                goals=[partial(_pass_items, case, given, functions[0])],
            )
            return


def _pass_items(case: Case, given: ast.expr, function: syntax.Function) -> Fix | None:
    patch, own = Patch(case.program), arguments.signature_of(function).parameters
    if len(own) != 1 or len(case.clash.wanted) < 2:
        return None
    parameter = syntax.parameters(function)[-1]
    readers = [syntax.parent(use) for use in dataflow.uses(case.program, parameter)]
    is_unpacked = any(isinstance(r, ast.Assign) and syntax.targets(r)[1:] for r in readers)
    indices = [syntax.literal(r.slice) for r in readers if isinstance(r, ast.Subscript)]
    if is_unpacked or (len(indices) == len(readers) and 0 in indices and 1 in indices):
        patch.replace(given, f"lambda *items: {patch.operand(given)}(items)")
        return patch.fix("Pass the whole tuple", "The function takes it apart, as it does now.")
    if (
        len(case.clash.wanted) > 2
        or case.clash.name != "map"
        or any(type(i) is str for i in indices)
    ):
        raise Refusal("it is not clear which item the function is meant for")
    label = patch.fresh("label", given) if parameter.arg == "y" else "y"
    if isinstance(given, ast.Lambda):
        patch.replace(
            given, f"lambda {parameter.arg}, {label}: ({patch.quote(given.body)}, {label})"
        )
    else:
        patch.replace(given, f"lambda x, y: ({patch.operand(given)}(x), y)")
    return patch.fix("Map the first item, and pass the label on", "The elements stay pairs.")


def _generator(case: Case) -> Finding:
    calls_ = (declared.call_of(stage.declared) for stage in reversed(case.data.stages()))
    call = next((c for c in calls_ if c and syntax.last_name(c.func) == "from_generator"), None)
    said, rows, node = _YIELDED.search(case.clash.message), [], None
    if said:
        real, told = (operands.read_sizes(said[n]) for n in (1, 2))
        rows = operands.against("it yields", Tensor(0, "", real), "it declares", told)
        node = _declaring(case, call, told)

    def declare() -> Fix | None:
        if node is None:
            return None
        same = len(real) == len(told)
        sizes = tuple(
            None if same and b is None else a
            for a, b in zip(real, told if same else real, strict=True)
        )
        (patch := Patch(case.program)).replace(node, str(sizes))
        return patch.fix("Declare what it yields", "Later code sees this shape.")

    return case.finding(
        RULE,
        "the generator yields other elements than `from_generator` declares",
        "Each element must have just the declared structure and shapes."
        + ("" if said else f" {case.clash.message}"),
        at=node or call,
        shapes=rows,
        goals=[declare],
    )


def _declaring(case: Case, call: ast.Call | None, told: Sizes) -> ast.expr | None:
    """Returns the one tuple or list among the call's arguments that spells this shape."""
    given = [*call.args[1:], *(keyword.value for keyword in call.keywords)] if call else []
    parts = syntax.walk([dataflow.expression_for(case.program, each) for each in given])
    shapes = [node for node in parts if isinstance(node, ast.Tuple | ast.List)]
    found = [node for node in shapes if operands.sizes_of(case.program, node) == told]
    return found[0] if len(found) == 1 else None
