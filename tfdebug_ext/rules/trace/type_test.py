"""`is`, `isinstance` or `type` asks about a value that tracing has turned into a tensor.

`tf.function` makes tensors of the NumPy arrays that it is given, and AutoGraph of the flags and
numbers that a graph loop or branch assigns. A test for the old type then has the other answer, with
no error. It is no alarm where both answers lead to the same work, as when one branch only converts
the value, or does in NumPy what the other does in TensorFlow.

## Broken

```python
import tensorflow as tf

@tf.function
def after_a_peak(levels):
    peaked, count = False, 0
    for level in levels:
        if peaked is True:  # from the next one on
            count += 1
        if level > 5:
            peaked = True
    return count

result = after_a_peak(tf.constant([1, 9, 2, 3]))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def after_a_peak(levels):
    peaked, count = False, 0
    for level in levels:
        if peaked:  # from the next one on
            count += 1
        if level > 5:
            peaked = True
    return count

result = after_a_peak(tf.constant([1, 9, 2, 3]))
```

## Fix safety

`review`: the branch that was skipped now runs. `is` becomes a test of the value. A test for an
array becomes one for the dtype that the arrays had, which tensors of that dtype pass too.

## By hand

Test the value or its dtype, or ask for its type before you call the `tf.function`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Severity, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import TracedCode, Value
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import evidence
from tfdebug_ext.rules.support.common import keys
from tfdebug_ext.rules.support.goals import Goal, offer, program_of

_CLASSES = {"array": ("ndarray",), "bool": ("bool", "int"), "int": ("int",), "float": ("float",)}
_NOUNS = {"array": "a NumPy array", "bool": "a Python `bool`"}
Arm = list[ast.AST]
_KEEP_THE_VALUES = frozenset(
    {"convert_to_tensor", "constant", "cast", "identity", "astype", "array", "asarray", "numpy"}
    | {"float", "int", "bool", "float32", "float64", "tolist", "item", "copy", "ascontiguousarray"}
)
_ONLY_TELL = frozenset({"print", "warn", "warning", "info", "debug"})


class Former(NamedTuple):
    """What a tensor was before tracing made it one."""

    value: Value
    node: ast.expr | ast.arg
    """The literal that the name was given, or the parameter of the `tf.function`."""

    @property
    def noun(self) -> str:
        return _NOUNS.get(self.value.kind, "a Python number")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    for function in trace.samples:
        body = evidence.body_of(function.key, probe)
        for test in syntax.find(evidence.code_of(body), ast.expr) if body else ():
            assert body
            if asked := _asks_for_type(program, test):
                yield from _judge_type(program, test, *asked, body, function, trace, probe)
            elif isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.IsNot):
                yield from _judge_identity(program, test, body, function)


def _is_symbolic(program: Program, node: ast.expr) -> bool:
    """Did this very line run, with a graph's tensor in the expression?"""
    ran = program.observed.converted(syntax.frame_of(node)) is not None
    seen = types.observed_values(program, node)
    if isinstance(node, ast.Name | ast.Attribute):
        return ran and any(value.kind == "symbolic" for value in seen)
    return ran and types.is_tensor(program, node)


def _former(
    program: Program, node: ast.expr, body: TracedCode, function: Function, depth: int = 5
) -> Former | None:
    """Follows a value back, through names and helpers, to where it was no tensor yet."""
    if isinstance(node, ast.Constant) and (value := types.value_of(program, node)):
        return Former(value, node) if value.kind in _CLASSES else None
    name = syntax.container(node)
    sources: list[ast.expr | None] = []
    for definition in dataflow.definitions(program, name) if isinstance(name, ast.Name) else ():
        if not isinstance(definition, ast.arg):
            whole = getattr(syntax.statement_of(definition), "value", None)
            is_unpacked = isinstance(syntax.parent(definition), ast.Tuple)
            sources.append(syntax.assigned_value(definition) or (whole if is_unpacked else None))
        elif scopes.scope_of(definition) is not syntax.function_at(function.definition):
            passed = arguments.passed_for(program, definition)
            sources += [each for each in passed if _is_symbolic(program, each)]
        elif value := dict(body.made_tensors).get(definition.arg):
            return Former(value, definition)
    found = (_former(program, s, body, function, depth - 1) for s in sources if s and depth)
    return next(filter(None, found), None)


def _finding(
    test: ast.expr,
    subject: ast.expr,
    former: Former | None,
    function: Function,
    severity: Severity,
    goal: Goal | None,
    failure: Failure | None = None,
) -> Finding:
    why, story = "A tensor is never the same object as a Python value.", []
    if former and isinstance(former.node, ast.arg):
        why = f"`{function.name}` is given {former.noun}, and `tf.function` makes a tensor of it."
        story = [Step(f"{former.noun} is passed here", f.location()) for f in function.called_from]
    elif former:
        why = f"It starts as {former.noun}, but a graph loop or branch assigns it."
        story = [Step(f"{former.noun} here", syntax.location(former.node))]
    if former:
        why += " So the test has another answer than it has without `tf.function`."
    finding = Finding(
        rule="type-test",
        family="trace",
        severity=severity,
        message=f"{syntax.brief(subject)} is a tensor by the time that this tests it",
        explanation=why,
        location=syntax.location(test),
        story=tuple(story[-1:]),
        function=function.key,
        explains=keys(failure),
    )
    return offer(finding, goal)


def _judge_identity(
    program: Program, test: ast.Compare, body: TracedCode, function: Function
) -> Iterator[Finding]:
    subject, other = test.left, test.comparators[0]
    if isinstance(subject, ast.Constant):
        subject, other = other, subject
    if test.ops[1:] or not isinstance(syntax.literal(other), int):
        return
    if not _is_symbolic(program, subject):
        return
    former = _former(program, subject, body, function)
    is_assigned = former is not None and syntax.function_of(former.node) is syntax.function_of(test)
    if is_assigned or not _is_shortcut(test, subject):
        goal = partial(_test_the_value, program, test, subject, syntax.literal(other))
        yield _finding(test, subject, former, function, "error" if former else "warning", goal)


def _is_shortcut(test: ast.Compare, subject: ast.expr) -> bool:
    """Code that takes a `bool` or a tensor may settle the `bool` first, and then use the tensor."""
    for node in syntax.find(scopes.scope_of(test), ast.expr):
        if scopes.is_read(node) and syntax.same(node, subject):
            operators = getattr(syntax.parent(node), "ops", [None])
            if not isinstance(operators[0], ast.Is | ast.IsNot):
                return True
    return False


def _test_the_value(program: Program, test: ast.Compare, subject: ast.expr, wanted: int) -> Fix:
    patch, held = Patch(program), types.value_of(program, subject)
    if not types.is_converted(program, test):
        raise Refusal("an `if` on a tensor would fail in this function", "Choose with `tf.cond`.")
    if held is None or held.shape or (held.dtype == "bool") != isinstance(wanted, bool):
        raise Refusal(f"{syntax.brief(subject)} is not one value of the type of `{wanted}`")
    is_equal = isinstance(test.ops[0], ast.Is)
    if not isinstance(wanted, bool):
        patch.replace(test, f"{patch.operand(subject)} {'==' if is_equal else '!='} {wanted}")
    elif wanted == is_equal:
        patch.replace(test, patch.quote(subject))
    else:
        patch.replace(test, f"not {patch.operand(subject)}")
    return patch.fix("Test the value", "The graph makes the choice each time that it runs.")


def _asks_for_type(program: Program, test: ast.expr) -> tuple[ast.expr, list[ast.expr]] | None:
    """Returns the value and the classes of `isinstance(x, ...)` or of `type(x) is ...`."""
    if isinstance(test, ast.Call) and syntax.dotted(test.func) == "isinstance" and test.args[1:]:
        subject, classes = test.args[:2]
    elif (
        isinstance(test, ast.Compare)
        and isinstance(call := test.left, ast.Call)
        and syntax.dotted(call.func) == "type"
        and len(call.args) == 1
    ):
        subject, classes = call.args[0], test.comparators[0]
    else:
        return None
    classes = dataflow.expression_for(program, classes)
    return subject, list(syntax.chains(classes))


def _judge_type(
    program: Program,
    test: ast.expr,
    subject: ast.expr,
    classes: list[ast.expr],
    body: TracedCode,
    function: Function,
    trace: Trace,
    probe: Probe,
) -> Iterator[Finding]:
    named = [symbols.symbol(program, node) for node in classes]
    ran = program.observed.converted(syntax.frame_of(test)) is not None
    if not ran or not all(symbol and symbol.is_class for symbol in named):
        return
    if not isinstance(subject, ast.Subscript) and not _is_symbolic(program, subject):
        return
    if not (former := _former(program, subject, body, function)):
        return
    names = {symbol.name for symbol in named if symbol}
    was, now = not names.isdisjoint(_CLASSES[former.value.kind]), "Tensor" in names
    if was == now:
        return
    failure = trace.failure_of(function.key)
    raised = syntax.statement_at(failure.stack[-1]) if failure and failure.stack else None
    goal = partial(_test_the_dtype, program, test, subject, former, was, probe)
    if isinstance(raised, ast.Raise | ast.Assert) and syntax.contains(
        syntax.statement_of(test), raised
    ):
        yield _finding(test, subject, former, function, "error", None, failure)
    elif (both := _arms(test)) and _differ(program, *both):
        yield _finding(test, subject, former, function, "warning", goal)


def _test_the_dtype(
    program: Program,
    test: ast.expr,
    subject: ast.expr,
    former: Former,
    was: bool,
    probe: Probe,
) -> Fix:
    patch, dtype, both = Patch(program), former.value.dtype, _arms(test)
    given = (v for t in probe.python.tracings() for _, v in t.arguments if v.kind == "eager")
    if (
        former.value.kind != "array"
        or dtype in (None, "float32")
        or any(v.dtype == dtype for v in given)
    ):
        raise Refusal("inside the graph, nothing tells it from a value that was a tensor all along")
    assert both
    tf = patch.tf(test)
    is_negated = isinstance(getattr(test, "ops", [None])[0], ast.NotEq | ast.IsNot | ast.NotIn)
    for_arrays = was != is_negated
    for node in syntax.find(both[0] if for_arrays else both[1], ast.expr):
        if scopes.is_read(node) and syntax.same(node, subject):
            _take_a_tensor(patch, node, tf)
            if any(syntax.same(t, subject) for t in syntax.targets(syntax.statement_of(node))):
                break
    for call in syntax.find(both[0] if for_arrays else both[1], ast.Call):
        called = symbols.symbol(program, call.func)
        if called and called.package == "numpy":
            raise Refusal(f"{syntax.brief(call.func)} would not take a tensor")
    patch.replace(
        test, f"{patch.operand(subject)}.dtype {'==' if for_arrays else '!='} {tf}.{dtype}"
    )
    return patch.fix(
        f"Tell the arrays by their dtype, {dtype}",
        f"The branch for arrays now runs, also for a tensor of {dtype}, and no longer for an "
        "array of another dtype.",
    )


def _take_a_tensor(patch: Patch, read: ast.expr, tf: str) -> None:
    """Has code that was written for an array work on a tensor, or refuses."""
    method, call = syntax.method_call(read) or ("", None)
    receiver = arguments.receiving_call(read)
    if call and method == "astype" and len(call.args) == 1:
        patch.replace(call, f"{tf}.cast({patch.quote(read)}, {patch.quote(call.args[0])})")
    elif isinstance(getattr(syntax.parent(read), "op", None), ast.Div):
        patch.wrap(read, f"{tf}.cast(", f", {tf}.{types.float_dtype(patch.program, read)})")
    elif not symbols.called(patch.program, receiver, "tf.cast", "tf.image.convert_image_dtype"):
        raise Refusal(f"line {read.lineno} is written for an array, and may not take a tensor")


def _arms(test: ast.expr) -> tuple[Arm, Arm] | None:
    """Returns the code that runs only if a test holds, and the code that runs only if not."""
    outer = syntax.parent(test)
    if isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.Not):
        found = _arms(outer)
        return (found[1], found[0]) if found else None
    if isinstance(outer, ast.BoolOp) and isinstance(outer.op, ast.And):
        return _arms(outer) if len(syntax.find(outer, ast.Call)) < 2 else None
    if isinstance(outer, ast.IfExp) and outer.test is test:
        return [outer.body], [outer.orelse]
    if not isinstance(outer, ast.If):
        return None
    block = syntax.siblings(outer)
    leaves = isinstance(outer.body[-1], ast.Return)
    return [*outer.body], [*outer.orelse, *(block[block.index(outer) + 1 :] if leaves else ())]


def _differ(program: Program, first: Arm, second: Arm) -> bool:
    """Is it plain that they give different values? Two libraries may spell one thing two ways."""
    if syntax.find([*first, *second], ast.Raise):
        return False
    steps = [_steps(arm) for arm in (first, second)]
    if not all(steps):
        return any(steps)
    packages = [
        {s.package for c in syntax.find(arm, ast.Call) if (s := symbols.symbol(program, c.func))}
        & {"numpy", "math", "scipy"}
        for arm in (first, second)
    ]
    if any(packages):
        return _factors(first) != _factors(second)
    return steps[0] != steps[1] or _factors(first) != _factors(second)


def _steps(arm: Arm) -> set[str]:
    """Returns the operators and calls that change values."""
    found = set()
    for node in syntax.walk(arm):
        if any(
            syntax.last_name(getattr(a, "func", None)) in _ONLY_TELL
            for a in (node, *syntax.ancestors(node))
        ):
            continue
        if isinstance(node, ast.BinOp | ast.AugAssign):
            found.add(type(node.op).__name__)
        elif isinstance(node, ast.Subscript) and not syntax.is_store(node):
            found |= set() if isinstance(syntax.literal(node.slice), str) else {"index"}
        elif isinstance(node, ast.Call):
            found.add(getattr(node.func, "attr", None) or syntax.last_name(node.func) or "call")
    return found - _KEEP_THE_VALUES


def _factors(arm: Arm) -> set[float]:
    """Returns the numbers written in it, but for the small ones that may be axes or powers."""
    numbers = (node.value for node in syntax.find(arm, ast.Constant))
    return {n for n in numbers if isinstance(n, int | float) and n not in (0, 0.5, 1, 2, 3)}
