"""A function is saved without a signature that covers its later use.

A SavedModel holds graphs, not Python. A `tf.function` without an `input_signature` is saved with
just the traces that it has: none if it was never called, and otherwise only for the exact shapes
and Python values that it has seen. Nor can it be given as one of the `signatures`.

## Broken

```python
import tempfile
import tensorflow as tf

class Doubler(tf.Module):
    @tf.function  # any batch
    def __call__(self, x):
        return 2.0 * x

doubler, folder = Doubler(), tempfile.mkdtemp()
doubler(tf.ones((4, 3)))
tf.saved_model.save(doubler, folder)
result = tf.saved_model.load(folder)(tf.ones((1, 3)))
```

## Fixed

```python
import tempfile
import tensorflow as tf

class Doubler(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float32)])  # any batch
    def __call__(self, x):
        return 2.0 * x

doubler, folder = Doubler(), tempfile.mkdtemp()
doubler(tf.ones((4, 3)))
tf.saved_model.save(doubler, folder)
result = tf.saved_model.load(folder)(tf.ones((1, 3)))
```

## Fix safety

`review`: the signature is taken from the calls that were seen, with the first size left open. The
function then refuses other types and shapes.

## By hand

Give the `tf.function` an `input_signature`, with `None` for each size that varies.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from functools import partial

from tfdebug_ext.analysis import arguments, calls, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Exported, Save, Value
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import switches
from tfdebug_ext.rules.support.common import keys, point, severity_of
from tfdebug_ext.rules.support.goals import first, offer, program_of

Call = Mapping[int | str, Value]
_PYTHON = (*NUMBERS, "bool", "str")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    mismatch = _failure(trace, "matching concrete function|zero restored")
    for save in probe.python.saves():
        loose = [function for function in save.functions if not function.declared]
        if save.failed:
            failure = _failure(trace, "for which to generate a signature")
            wanted = [function for function in loose if function.is_signature and failure]
            yield from (_finding(f, save, failure, {}, trace, probe) for f in wanted)
            continue
        line = "".join(f.source.line(f.line) for f in (mismatch.stack[-1:] if mismatch else ()))
        named = [f for f in loose if f".{f.name}(" in line] or [
            f for f in loose if f.name == "__call__"
        ]
        # Helpers that the exported functions never call are left out on purpose.
        is_usable = save.has_signatures or any(f.signatures or f.declared for f in save.functions)
        if mismatch and named:
            yield _finding(named[0], save, mismatch, probe.python.restored_call(), trace, probe)
        elif loose and not is_usable:
            yield _finding(loose[0], save, None, {}, trace, probe)


def _failure(trace: Trace, pattern: str) -> Failure | None:
    return next((f for f in trace.failures if re.search(pattern, f.message)), None)


def _by_name(function: Exported, call: Call) -> dict[str, Value]:
    names = [name for name, _ in function.signatures[-1]] if function.signatures else []
    return {
        names[k] if isinstance(k, int) and k < len(names) else str(k): v for k, v in call.items()
    }


def _frozen(function: Exported, call: Call) -> tuple[str, list[str]] | None:
    """Returns a parameter for which every trace had another Python value, and those values."""
    for name, given in _by_name(function, call).items():
        seen = [value for signature in function.signatures for n, value in signature if n == name]
        if seen and all(value.kind in _PYTHON and value.text != given.text for value in seen):
            return name, [value.text for value in seen]
    return None


def _finding(
    function: Exported, save: Save, failure: Failure | None, call: Call, trace: Trace, probe: Probe
) -> Finding:
    program = program_of(trace, probe)
    wrapper = switches.wrapper_at(program, function.definition)
    location = point(function.definition, wrapper.node if wrapper else None)
    explanation = "A SavedModel holds the traces that a function has, and cannot trace again."
    if save.failed:
        message = f"`{function.name}` needs an `input_signature` to serve as a signature"
        explanation = "A signature is one graph, with fixed dtypes and ranks."
    elif frozen := _frozen(function, call):
        message = f"`{function.name}` is saved only for `{frozen[0]}` = {listing(frozen[1][:4])}"
        explanation += " A Python value is built into the graph, where a tensor would be an input."
        defined = syntax.function_at(function.definition)
        for frame in function.traced_at:
            if defined and (site := calls.call_to(program, frame, defined)):
                location = syntax.location(site)
    elif function.signatures:
        message = f"`{function.name}` is saved only for the shapes and dtypes that it has seen"
    else:
        message = f"`{function.name}` is saved with no graph"
    finding = Finding(
        rule="missing-signature",
        family="trace",
        severity=severity_of(failure) if failure else "warning",
        message=message,
        explanation=f"{explanation} An `input_signature` says which arguments it must take.",
        location=location,
        story=tuple(Step("saved here", frame.location()) for frame in save.stack[-1:]),
        explains=keys(failure),
    )
    return offer(
        finding,
        first(
            partial(_declare, function, call, program),
            partial(_trace_with_tensors, function, call, program),
        ),
    )


def _declare(function: Exported, call: Call, program: Program) -> Fix:
    patch, defined = Patch(program), syntax.function_at(function.definition)
    wrapper = tracing.find_wrapper(patch, defined)
    if not (function.signatures or call) or not defined:
        raise Refusal(f"`{function.name}` has not been called, so its shapes are not known")
    parameters, specs = arguments.signature_of(defined).parameters, []
    for index, (name, parameter) in enumerate(parameters.items()):
        seen = [value for signature in function.signatures for n, value in signature if n == name]
        seen += [call[key] for key in (index, name) if key in call]
        if parameter.default is parameter.empty:
            declared = next(p for p in syntax.parameters(defined) if p.arg == name)
            specs.append(_spec(patch, declared, seen))
        elif len({value.text for value in seen}) > 1 or any(value.dtype for value in seen):
            raise Refusal(
                f"an `input_signature` would leave `{name}` at its default",
                f"Before saving, call the function with each `{name}` that will be needed.",
            )
    tracing.set_option(patch, wrapper, "input_signature", f"[{', '.join(specs)}]")
    effect = "One graph is saved, for any value and batch size. Other types and shapes are refused."
    return patch.fix("Give it an `input_signature`", effect)


def _trace_with_tensors(function: Exported, call: Call, program: Program) -> Fix | None:
    """For a function with a flag too, which must stay a Python value."""
    patch, defined, frozen = (
        Patch(program),
        syntax.function_at(function.definition),
        _frozen(function, call),
    )
    if not (defined and frozen) or _by_name(function, call)[frozen[0]].kind not in NUMBERS:
        return None
    parameter = next(p for p in syntax.parameters(defined) if p.arg == frozen[0])
    is_whole = _by_name(function, call)[frozen[0]].kind == "int"
    (promotion := Promotion(patch, is_whole)).follow(parameter)
    dtype = promotion.finish(None)
    for site in calls.callers(program, defined).calls:
        given = arguments.argument(program, site, parameter.arg)
        if given is None or not isinstance(syntax.literal(given), int | float):
            continue
        tf = patch.tf(site)
        patch.wrap(given, f"{tf}.constant(", f", {tf}.{dtype})")
    return patch.fix(
        f"Trace it with a tensor for `{parameter.arg}`", "The saved graphs take any value."
    )


def _spec(patch: Patch, parameter: ast.arg, seen: list[Value]) -> str:
    tf, shapes = patch.tf(parameter), [value.shape or () for value in seen]
    dtypes = {value.dtype for value in seen if value.kind not in NUMBERS}
    if numbers := {value.kind for value in seen if value.kind in NUMBERS}:
        (promotion := Promotion(patch, numbers == {"int"})).follow(parameter)
        dtypes.add(promotion.finish(next(iter(dtypes), None)))
    if len(dtypes) != 1 or None in dtypes or len(set(map(len, shapes))) != 1:
        raise Refusal("its calls differ in dtype or rank, or do not pass plain tensors")
    sizes = [
        None if not axis or len(set(found)) > 1 else found[0]
        for axis, found in enumerate(zip(*shapes, strict=True))
    ]
    return f"{tf}.TensorSpec({sizes}, {tf}.{dtypes.pop()})"
