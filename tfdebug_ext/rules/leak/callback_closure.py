"""A Python callback reads a tensor of the graph around it, instead of being given it.

`tf.py_function` and `tf.numpy_function` run their function later, as plain Python. Only what is
listed in `inp` has a value then. A tensor that the function takes from the enclosing one is still
a node of the graph.

## Broken

```python
import tensorflow as tf

@tf.function
def centre(x):
    mean = tf.reduce_mean(x)  # of this call
    return tf.py_function(lambda row: (row - mean).numpy(), [x], tf.float32)

result = centre(tf.range(4.0))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def centre(x):
    mean = tf.reduce_mean(x)  # of this call
    return tf.py_function(lambda row, mean: (row - mean).numpy(), [x, mean], tf.float32)

result = centre(tf.range(4.0))
```

## Fix safety

`review`: the callback gets the value that the name has at the call, and under `tf.numpy_function`
gets it as an array.

## By hand

Add the tensor to `inp`, and give the callback a parameter for it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, calls, dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import names
from tfdebug_ext.refactor import replace_call, thread
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import severity_of
from tfdebug_ext.rules.support.goals import offer, program_of

_RUNNERS = ("tf.py_function", "tf.numpy_function", "tf.compat.v1.py_func")
_NO_VALUE = re.compile(r"is out of scope|SymbolicTensor|symbolic `?(tf\.)?Tensor")
_STATIC = ("shape", "dtype", "name", "get_shape")


class _Callback(NamedTuple):
    code: syntax.Function | ast.Call
    """The function, or the `partial` that binds some of its arguments."""
    site: ast.Call
    """The call that made the op."""
    is_decorated: bool


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    failures = [f for f in trace.failures if f.phase == "running" and _NO_VALUE.search(f.message)]
    if not failures:
        return
    program, failure = program_of(trace, probe), failures[-1]
    for callback in _callbacks(program):
        if not (reads := _graph_tensors(callback, probe)):
            continue
        held = list(dict.fromkeys(read.id for read in reads))
        finding = Finding(
            rule="callback-closure",
            family="leak",
            severity=severity_of(failure),
            message=f"This Python callback reads {names(held)} from the graph around it",
            explanation="The callback runs later, as plain Python, and only the tensors that are "
            f"passed to it have values then. `{held[0]}` is not passed.",
            location=syntax.location(reads[0]),
            story=(Step("the graph calls it here", syntax.location(callback.site)),),
            function=failure.function,
            explains=(failure.key,),
        )
        yield offer(finding, partial(_pass_in, program, callback, held))


def _callbacks(program: Program) -> Iterator[_Callback]:
    for call in symbols.all_calls_of(program, *_RUNNERS):
        if isinstance(owner := syntax.parent(call), ast.FunctionDef):
            yield from (_Callback(owner, site, True) for site in _sites(program, owner))
        elif given := arguments.argument(program, call, "func", 0):
            made = dataflow.expression_for(program, given)
            if isinstance(made, ast.Call) and symbols.called(program, made, "functools.partial"):
                yield _Callback(made, call, False)
            else:
                yield from (_Callback(f, call, False) for f in calls.functions_of(program, given))


def _sites(program: Program, function: ast.FunctionDef) -> list[ast.Call]:
    return list(filter(None, map(syntax.call_of, dataflow.uses(program, function))))


def _graph_tensors(callback: _Callback, probe: Probe) -> list[ast.Name]:
    """Returns the reads of names that held a graph's tensor when the op was made."""
    at, found = syntax.frame_of(callback.site), []
    for read in scopes.free_reads(callback.code):
        is_static = getattr(syntax.parent(read), "attr", None) in _STATIC
        if not is_static and scopes.lookup(read.id, callback.site) == scopes.variable_of(read):
            seen = probe.observed.values(read.id, at)
            found += [read] if seen and seen[-1].kind == "symbolic" else []
    return sorted(found, key=syntax.span)


def _pass_in(program: Program, callback: _Callback, held: list[str]) -> Fix:
    patch, (code, site, is_decorated) = Patch(program), callback
    if isinstance(code, ast.Call):
        raise Refusal("the tensor is bound by `partial`")
    listed = site if is_decorated else arguments.argument(program, site, "inp", 1)
    if not isinstance(listed, ast.List | ast.Tuple | ast.Call) or (listed is site) != is_decorated:
        raise Refusal("`inp` is not written out as a list")
    given = site.args if is_decorated else getattr(listed, "elts", None)
    is_plain = given is not None and not any(isinstance(item, ast.Starred) for item in given)
    if given is None or not is_plain or code.args.defaults or code.args.vararg:
        raise Refusal("the callback's parameters do not match its inputs one to one")
    if len(syntax.parameters(code)) != len(given) or syntax.find(code, ast.Nonlocal):
        raise Refusal("the callback has parameters or state besides its inputs")
    uses = (
        dataflow.consumers(program, code)
        if isinstance(code, ast.Lambda)
        else dataflow.uses(program, code)
    )
    if len(uses) != 1:
        raise Refusal("the callback is used in another place too")
    thread.add_parameters(patch, code, *held)
    if is_decorated:
        replace_call.append_argument(patch, site, ", ".join(held))
    elif given:
        end = syntax.span(given[-1])[1]
        patch.splice(listed, end, end, "".join(f", {name}" for name in held))
    else:
        patch.replace(listed, f"[{', '.join(held)}]")
    return patch.fix(
        f"Pass {names(held)} to the callback",
        "It gets the values of each call, in the same form as its other inputs.",
    )
