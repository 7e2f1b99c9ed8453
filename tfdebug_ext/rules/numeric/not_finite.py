"""Weights, a loss or a gradient become NaN or infinite.

Every check keeps a checkpoint of the variables now and then, and the arguments of the calls since.
When a test of the variables or of the results fails, those calls are replayed on copies, and the
first bad one op by op. Each non-finite element is followed from the op that made it, so one that
never reaches a variable or a result is no alarm: an attention mask, missing data that is masked,
a step that loss scaling skips. An infinity that was in a variable from the start, or that a
function returns among other numbers, is none either. See [values](values.md#the-first-nan).

## Broken

```python
import tensorflow as tf

points = tf.Variable([[3.0, 4.0], [0.0, 0.0]])

@tf.function
def shrink():
    with tf.GradientTape() as tape:
        squared = tf.reduce_sum(points**2, axis=1)
        length = tf.reduce_sum(tf.sqrt(squared))
    points.assign_sub(0.1 * tape.gradient(length, points))
    return length

result = shrink()
```

## Fixed

```python
import tensorflow as tf

points = tf.Variable([[3.0, 4.0], [0.0, 0.0]])

@tf.function
def shrink():
    with tf.GradientTape() as tape:
        squared = tf.reduce_sum(points**2, axis=1)
        length = tf.reduce_sum(tf.sqrt(tf.maximum(squared, 1e-12)))
    points.assign_sub(0.1 * tape.gradient(length, points))
    return length

result = shrink()
```

## Fix safety

Always `review`, since a guard changes the function near where it failed. The fixes are: a stable
library form (`log_sigmoid`, `log_softmax`, `reduce_logsumexp`, `softplus`, `sigmoid`), a second
`where` for an arm that is not taken, a floor under a root, a logarithm, a power, a norm or a
divisor, `divide_no_nan`, a clip for `acos` and its like, the maximum taken off before `exp`,
float32 for a float16 overflow, jitter for a Cholesky factor, a finite number for an infinite
mask, and zeros for missing data that is masked too late.

## By hand

Look at the values of that call with `%tfcheck values`. Keep the operand inside the op's domain, or
mend what computes it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.scopes import Variable
from tfdebug_ext.model.finding import Finding, NoFix, Severity, Step
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.values import KERAS_STEPS, BadOp, FailedMask, NotFinite, Operand
from tfdebug_ext.model.words import count, number, typed
from tfdebug_ext.refactor import guards
from tfdebug_ext.rules.support import cures
from tfdebug_ext.rules.support.common import capital, innermost
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.op_places import place_of

_EXPECTS_NAN = re.compile(
    r"\b(nan[a-z_]+|is_?nan|is_?finite|isna|notna|dropna|fillna|masked_invalid)\("
)
_NUMBER = re.compile(r"`[-\d.e]+`")
_HUGE = 1e9
_OVERFLOWS_SOON = ("Exp", "Expm1", "Cosh", "Sinh")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    if (found := probe.first_nan()) is None:
        return
    function = trace.by_key.get(found.function or 0)
    finding = Finding(
        rule="not-finite",
        family="numeric",
        severity=_severity(found, trace),
        message=capital(_outcome(found)),
        explanation="",
        location=innermost(found.called_from, trace).location(),
        function=function.key if function else None,
        explains=tuple(
            f.key for f in trace.failures if found.stopped and f.kind == "NotFiniteError"
        ),
    )
    if found.op:
        finding = _from_op(finding, found, found.op, trace, probe)
    elif found.mask:
        finding = _from_mask(finding, found, found.mask, trace, probe)
    elif found.cause == "argument":
        finding = _from_data(finding, found, program_of(trace, probe))
    elif found.cause == "variable":
        finding = _from_variable(finding, found)
    else:
        advice = (
            "`--nan` tests every call, and stops at the first bad one. Then run that call with "
            "`tf.debugging.enable_check_numerics()` and without XLA."
        )
        explanation = f"tfcheck cannot say which line made it: {found.caveat}."
        explanation += "" if found.stopped else " It may have begun some steps earlier."
        finding = replace(finding, explanation=explanation, no_fix=NoFix(by_hand=advice))
    caveat = "" if found.cause == "unknown" else found.caveat
    words = " ".join(filter(None, [finding.explanation, caveat, _spread(found)]))
    yield replace(finding, explanation=words)


def _severity(found: NotFinite, trace: Trace) -> Severity:
    if found.harms in ("variables", "gradient") or found.stopped:
        return "error"
    if any(_EXPECTS_NAN.search(source.text) for source in trace.sources):
        return "info"
    return "error" if found.learns and found.harms == "scalar" else "warning"


def _outcome(found: NotFinite) -> str:
    bad = "NaN" if found.is_nan else "infinite"
    if found.harms == "variables" and found.learns and found.element:
        return f"training turns {bad} at batch {found.element:,} of call {found.step:,}"
    if found.harms == "variables" and found.learns:
        return f"training turns {bad} at step {found.step:,}"
    if found.harms == "scalar" and found.name in KERAS_STEPS and found.name != "predict":
        return f"a loss or a metric is {bad} at step {found.step:,} of `{found.name}`"
    if found.name == "gradient":
        return f"the tape's result is {bad}"
    when = f"call {found.step:,} of `{found.name}`"
    if found.harms == "variables":
        variable = f"`{found.first_variable}`" if found.first_variable else "a variable"
        return f"{variable} turns {bad} in {when}"
    what = "the gradient" if found.harms == "gradient" else "the result"
    return f"{what} is {bad} in {when}"


def _spread(found: NotFinite) -> str:
    bad, total = found.variables
    if not bad:
        return ""
    is_told = not found.learns or not found.first_variable
    first = "" if is_told else f"It reaches `{found.first_variable}`. "
    share = f"all {total:,}" if bad == total > 1 else f"{bad:,} of {total:,}"
    words = f"{first}At the end, {share} variables, weights and other state, are not finite."
    if bad == total == 1:
        words = first.strip()
    if found.good_step:
        words += f" `%tfcheck restore` gives back the values from before step {found.good_step:,}."
    return words.strip()


def _from_op(finding: Finding, found: NotFinite, op: BadOp, trace: Trace, probe: Probe) -> Finding:
    program, function = program_of(trace, probe), trace.by_key.get(found.function or 0)
    subject, location, frame, origin = place_of(op.node, function, trace, probe)
    site = None if origin.stock_call else cures.site_of(op, frame, program, probe)
    if site:
        node = site.operation.node
        location = syntax.location(node)
        subject = syntax.brief(node.func if isinstance(node, ast.Call) else node)
    subject = subject.removeprefix("the gradient of ")
    if site is None and not (found.is_nan or found.learns) and finding.severity == "warning":
        finding = replace(finding, severity="info")  # A library's answer, as the PSNR of a copy is.
    if op.is_gradient or op.is_dropped:
        cause = f"The gradient of {subject} is not finite"
    else:
        cause = f"{capital(subject)} gives {'NaN' if op.is_nan else 'an infinity'}"
    if op.mapped is not None:
        cause += " in the input pipeline"
    named = [syntax.brief(each) for each in site.operation.operands] if site else []
    if len(named) != len(op.operands) or (site and site.operation.name in ("norm", "std")):
        named = [f"Inside it, `{op.op}` gets an operand that"]
        named += ["Another"] * (len(op.operands) - 1)
    pairs = zip(named, op.operands[:3], strict=False)
    told = [_operand(name, each, op) for name, each in pairs if not _NUMBER.fullmatch(name)]
    finding = replace(
        finding,
        message=f"{cause}, and {_outcome(found)}",
        explanation=" ".join([*told, *_remarks(op)]),
        location=location,
        marks=(
            Mark("fault", op.node, "its gradient is not finite", spreads="gradient")
            if op.is_gradient or op.is_dropped
            else Mark("fault", op.node, "not finite", spreads="value"),
        ),
    )
    if op.constant and (stack := probe.stack(op.constant)):
        finding = replace(finding, story=(Step("The infinity comes from", stack[-1].location()),))
    if _diverges(found, op):
        return _divergence(finding, found, subject, program)
    return offer(finding, *cures.cures(op, site, program, probe))


def _operand(name: str, operand: Operand, op: BadOp) -> str:
    figures = typed(operand.dtype, operand.shape)
    if operand.min is not None and operand.max is not None and operand.shape:
        ends = number(operand.min), number(operand.max)
        figures += f", {ends[0]} to {ends[1]}" if operand.min < operand.max else f", all {ends[0]}"
    if operand.element is None:
        return f"{name} is {figures}."
    where = f" in row {op.row:,} of that batch" if op.row is not None and operand.shape else ""
    return f"{name} is {number(operand.element)}{where} ({figures})."


def _remarks(op: BadOp) -> Iterator[str]:
    if op.iteration:
        yield f"That is in iteration {op.iteration:,} of the loop."
    if op.row is not None and all(each.element is None for each in op.operands):
        yield f"The first bad row of that batch is {op.row:,}."
    if op.raises:
        yield f"XLA cannot raise. On this input, plain TensorFlow stops with: {op.raises}"
    elif op.is_dropped:
        yield "A `where` drops that element, but its gradient is still computed."
    elif op.is_gradient:
        yield "The value itself is finite: this is in the backward pass."
    elif op.op == "Cholesky":
        yield "It is not positive definite, as far as its dtype can tell."
    elif any(each.dtype == "float16" for each in op.operands):
        yield "float16 ends at 65,504, and rounds all below 3e-8 to 0."
    if op.op == "Log" and op.operands and op.operands[0].shape and op.operands[0].max == 0:
        yield "It may have underflowed. A floor would leave no gradient: keep it as a logarithm."


def _diverges(found: NotFinite, op: BadOp) -> bool:
    """Is it only that the numbers have grown, step by step, until something overflowed?"""
    sizes = (abs(end or 0) for each in op.operands for end in (each.min, each.max))
    is_plain = op.op not in _OVERFLOWS_SOON and all(each.element != 0 for each in op.operands)
    return (
        found.learns
        and max(found.step, found.element) > 1
        and is_plain
        and max(sizes, default=0) > _HUGE
    )


def _divergence(finding: Finding, found: NotFinite, subject: str, program: Program) -> Finding:
    advice = "Lower the learning rate, scale the data to about 1, or clip the gradients."
    finding = replace(
        finding,
        message=f"Training diverges, and overflows at step {found.step:,}",
        explanation=f"The numbers grow until {subject} overflows. {finding.explanation}",
        no_fix=NoFix(by_hand=advice),
    )
    for call in reversed(program.find(ast.Call)):
        made = symbols.symbol(program, call.func)
        if made and made.is_class and any("Optimizer" in name for name in made.classes):
            story = (Step("It overflows here", finding.location),)
            return replace(finding, location=syntax.location(call), story=story)
    return finding


def _from_mask(
    finding: Finding, found: NotFinite, mask: FailedMask, trace: Trace, probe: Probe
) -> Finding:
    program, function = program_of(trace, probe), trace.by_key.get(found.function or 0)
    location = place_of(mask.node, function, trace, probe).location
    first = place_of(mask.first.node, function, trace, probe)
    data = f"`{found.data.name}`" if found.data else "the batch"
    is_elsewhere = first.location.line != location.line
    finding = replace(
        finding,
        message=f"This mask comes too late for the missing data, and {_outcome(found)}",
        explanation=f"The missing values of {data} go into arithmetic first. 0 times NaN is NaN, "
        "in the result and in the gradient, so neither a product nor a `where` takes them out.",
        location=location,
        story=(Step("They are first used", first.location),) if is_elsewhere else (),
        marks=(Mark("fault", mask.node, f"masks too late: {location.brief}"),),
    )
    if site := cures.site_of(mask.first, first.frame, program, probe):
        return offer(finding, lambda: guards.fill_missing(program, site.operation, mask.position))
    return finding


def _from_data(finding: Finding, found: NotFinite, program: Program) -> Finding:
    bad = "NaN" if found.is_data_nan else "an infinity"
    holder = f"`{found.holder}`" if found.holder and found.name not in KERAS_STEPS else "The batch"
    row = "" if found.row is None else f", in row {found.row:,}"
    words = f"{holder} holds it when it reaches `{found.name}`{row}."
    advice = (
        "Drop or fill those rows. To mask them, use `tf.where` before any arithmetic, since 0 "
        "times NaN is NaN."
    )
    finding = replace(
        finding,
        message=f"The data hold {bad}, and {_outcome(found)}",
        explanation=words,
        no_fix=NoFix(by_hand=advice),
    )
    if (data := found.data) is None:
        return finding
    where = f"{', one' if data.count > 1 else ','} in its row {data.row:,}"
    if data.column is not None:
        where = f": all of its column {data.column:,}"
        advice = "Mend or drop that column. Dividing by a spread of 0 is the usual cause."
        finding = replace(finding, no_fix=NoFix(by_hand=advice))
    words += f" `{data.name}` has {count(data.count, 'such element')}{where}."
    finding = replace(
        finding, message=f"`{data.name}` holds {bad}, and {_outcome(found)}", explanation=words
    )
    if made := _last_write(data.name, program):
        return replace(finding, location=made, story=(Step("It is used here", finding.location),))
    return finding


def _last_write(path: str, program: Program) -> Location | None:
    """Returns the last line that binds a global, or stores into it."""
    name = re.split(r"\W", path)[0]
    for node in reversed(program.occurrences(Variable(name, None))):
        statement = syntax.statement_of(node)
        if any(syntax.first_name(target) is node for target in syntax.targets(statement)):
            return syntax.location(statement)
    return None


def _from_variable(finding: Finding, found: NotFinite) -> Finding:
    holder = f"`{found.holder}`" if found.holder else "A variable"
    advice = "Build or load the model again, and check the cell that trains it."
    return replace(
        finding,
        message=f"{holder} is not finite already, and {_outcome(found)}",
        explanation="It was so when the call began: an earlier cell or eager code spoilt it.",
        no_fix=NoFix(by_hand=advice),
    )
