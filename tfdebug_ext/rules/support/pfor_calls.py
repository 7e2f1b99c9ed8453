"""A jacobian or `vectorized_map` in the source, and the fixes that give up vectorizing it."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, keyword, last_name, syntax_of
from tfdebug_ext.model.finding import Step
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Origin, Probe
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.model.vectorization import Call, Fallback, Vectorization
from tfdebug_ext.rules.support.common import innermost, offer, point, written

FLAG = "experimental_use_pfor"


@dataclass(frozen=True)
class Culprit:
    """The user's code behind an op."""

    origin: Origin
    frame: Frame
    name: str | None
    location: Location

    @property
    def is_vague(self) -> bool:
        """The trail ends where a gradient was asked for, and not at a forward line."""
        return self.origin.api in ("gradient", "jacobian", "batch_jacobian")

    @property
    def owner(self) -> str:
        if self.origin.layer:
            return f"the layer `{self.origin.layer}`"
        return f"`{self.name}`" if self.name else "this line"

    @property
    def subject(self) -> str:
        return "the gradient of " * self.origin.gradient + f"`{self.name or self.origin.op}`"


def culprit(node: NodeRef, function: int, trace: Trace, probe: Probe) -> Culprit:
    origin = probe.pfor.origin(node)
    frame = innermost(origin.stack, trace, trace.by_key.get(function))
    name, location = written(origin, frame, probe)
    driver = (name or "").endswith(("jacobian", "vectorized_map"))
    return Culprit(origin, frame, None if driver else name, location)


def _named(frame: Frame, name: str, probe: Probe) -> list[ast.Call]:
    syntax = syntax_of(frame.source)
    found = [
        call
        for call in syntax.calls_at(frame.line)
        if last_name(call.func) == name or names.is_call_of(syntax, call, probe, "tensorflow", name)
    ]
    return [call for call in found if frame.line in (call.lineno, call.func.end_lineno)] or found


def in_source(call: Call, probe: Probe) -> tuple[Syntax, ast.Call]:
    found = _named(call.stack[-1], call.api, probe) if call.stack else []
    if len(found) != 1:
        raise CannotEdit("a library makes the call, or the line has several")
    return syntax_of(call.stack[-1].source), found[0]


def locate(call: Call, trace: Trace, probe: Probe) -> Location:
    frame = innermost(call.stack, trace)
    return point(frame, next(reversed(_named(frame, call.api, probe)), None))


def vectorized_here(vectorization: Vectorization, trace: Trace) -> Step:
    return Step("vectorized here", innermost(vectorization.stack, trace).location())


def rows_of(vectorization: Vectorization) -> int | None:
    """In all chunks."""
    return vectorization.call.rows if vectorization.call else vectorization.iterations


def failed_fallback(vectorization: Vectorization, trace: Trace) -> Fallback | None:
    """The loop in which, or in whose stacking, the function failed when it ran."""
    failure = trace.failure_of(vectorization.function)
    if failure is None or (node := failure.node) is None:
        return None
    for fallback in vectorization.fallbacks:
        inside = node.graph != fallback.loop.graph and node.name.endswith(f"while/{fallback.op}")
        stacking = fallback.loop.name.rpartition("/")[0] + "/TensorArrayV2Stack"
        if inside or node.name.startswith(stacking):
            return fallback
    return None


def failure_of(call: Call, trace: Trace) -> Failure | None:
    """The error that this call raised."""
    if not call.failed:
        return None
    if call.function is not None:
        return trace.failure_of(call.function)
    eager = (f for f in reversed(trace.failures) if f.function is None)
    return next((f for f in eager if f.stack[: len(call.stack)] == call.stack), None)


def tape_of(call: Call, probe: Probe) -> tuple[Syntax, ast.Call]:
    """The `GradientTape(...)` of a jacobian."""
    if not call.tape:
        raise CannotEdit("the tape was opened before the check")
    syntax, found = syntax_of(call.tape[-1].source), _named(call.tape[-1], "GradientTape", probe)
    if len(found) > 1:
        method = in_source(call, probe)[1].func
        wanted = last_name(method.value) if isinstance(method, ast.Attribute) else None
        items = [(tape, syntax.parent(tape)) for tape in found]
        found = [
            tape
            for tape, item in items
            if isinstance(item, ast.withitem)
            and item.optional_vars
            and last_name(item.optional_vars) == wanted
        ]
    if len(found) != 1:
        raise CannotEdit("the tape is made somewhere else")
    return syntax, found[0]


def persistent_tape(call: Call, probe: Probe) -> list[Edit]:
    syntax, tape = tape_of(call, probe)
    if tape.args:
        return [rewrite.replace(syntax, tape.args[0], "True")]
    return rewrite.set_keyword(syntax, tape, "persistent", "True")


def as_a_loop(call: Call | None, probe: Probe, effect: str = "") -> tuple[Fix, ...]:
    """The last resort. `effect` says what changes, where the results do."""
    if call is None:
        return ()
    if call.api == "vectorized_map":
        return offer(partial(map_fn, call, probe, effect))
    return offer(partial(_switch_off, call, probe))


def _switch_off(call: Call, probe: Probe) -> Fix:
    syntax, node = in_source(call, probe)
    if len(node.args) > 4:
        raise CannotEdit("the flag is passed by position")
    edits = rewrite.set_keyword(syntax, node, FLAG, "False")
    if call.eager and not call.persistent:
        edits += persistent_tape(call, probe)
    return Fix(
        f"Take this jacobian row by row with `{FLAG}=False`",
        "safe",
        "The same jacobian. The backward pass runs once for each row, which is slower.",
        tuple(edits),
    )


def map_fn(call: Call, probe: Probe, effect: str = "", ragged: bool = False) -> Fix:
    syntax, node = in_source(call, probe)
    tf, edits = names.tensorflow(syntax, probe)
    signature = probe.pfor.map_signature(call.key, tf, ragged)
    if signature is None or len(node.args) > 2 or argument(node, 1, "elems") is None:
        raise CannotEdit("`map_fn` would not take these arguments or results")
    edits = [*edits, rewrite.replace(syntax, node.func, f"{tf}.map_fn")]
    unwanted = [k for name in ("fallback_to_while_loop", "warn") if (k := keyword(node, name))]
    if signature and unwanted:
        edits.append(rewrite.replace(syntax, unwanted.pop(), f"fn_output_signature={signature}"))
    elif signature:
        edits += rewrite.set_keyword(syntax, node, "fn_output_signature", signature)
    if len(unwanted) > 1:
        raise CannotEdit("two removals would overlap")
    for given in unwanted:
        edits += rewrite.remove_keyword(syntax, node, given.arg or "")
    return Fix(
        f"Run the rows in a loop with `{tf}.map_fn`",
        "review" if effect else "safe",
        f"{effect or 'The same results.'} The rows run one after another, which is slower.",
        tuple(edits),
    )
