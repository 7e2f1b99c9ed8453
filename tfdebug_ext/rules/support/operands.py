"""Tells of a clash in the user's words: its operands, their shapes, and what made them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfdebug_ext.analysis import arguments, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.data import Clash, DataProbe, Maker, Tensor
from tfdebug_ext.model.finding import Finding, NoFix, ShapeRow, Step
from tfdebug_ext.model.graph import Mark, Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Value
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import number
from tfdebug_ext.rules.support import declared
from tfdebug_ext.rules.support.common import (
    call_named,
    capital,
    innermost,
    keys,
    point,
    severity_of,
)
from tfdebug_ext.rules.support.goals import Goal, offer, program_of

Sizes = tuple[int | None, ...]
"""A shape whose rank is known."""
MAX_NAME = 32
_OPERATORS: dict[type, tuple[str, ...]] = {
    ast.Add: ("AddV2", "Add"),
    ast.Sub: ("Sub",),
    ast.Mult: ("Mul",),
    ast.Div: ("RealDiv",),
    ast.FloorDiv: ("FloorDiv",),
    ast.Mod: ("FloorMod",),
    ast.Pow: ("Pow",),
    ast.MatMult: ("MatMul", "BatchMatMulV2"),
    ast.Eq: ("Equal",),
    ast.NotEq: ("NotEqual",),
    ast.Lt: ("Less",),
    ast.LtE: ("LessEqual",),
    ast.Gt: ("Greater",),
    ast.GtE: ("GreaterEqual",),
}
_OPS = {op for ops in _OPERATORS.values() for op in ops}


@dataclass(frozen=True)
class Case:
    """A clash, with all that a rule needs to tell of it."""

    clash: Clash
    trace: Trace
    probe: Probe

    @property
    def program(self) -> Program:
        return program_of(self.trace, self.probe)

    @property
    def data(self) -> DataProbe:
        return self.probe.data

    @cached_property
    def frame(self) -> Frame:
        function = self.trace.by_key.get(self.clash.function or 0)
        return innermost(self.clash.stack, self.trace, function)

    @cached_property
    def written(self) -> Written:
        return written(self.clash, self.frame, self.program, self.probe)

    def name(self, index: int, otherwise: str = "") -> str:
        """Returns the user's words for an operand."""
        node, operand = self.written.operands[index], self.clash.operands[index]
        parameter = "".join(self.clash.parameters[index : index + 1])
        unnamed = otherwise or (f"its {parameter}" if parameter else f"operand {index + 1}")
        return short(node) if node else operand.name or unnamed

    def finding(
        self,
        rule: str,
        message: str,
        explanation: str,
        at: ast.expr | ast.stmt | Location | None = None,
        shapes: Iterable[ShapeRow] = (),
        story: Iterable[Step | None] = (),
        goals: Sequence[Goal | None] = (),
        by_hand: str = "",
    ) -> Finding:
        clash = self.clash
        failure = next((f for f in self.trace.failures if f.key == clash.failure), None)
        raised = point(self.frame, self.written.node)
        location = at if isinstance(at, Location) else syntax.location(at) if at else raised
        steps = [s for s in story if s and (not s.location or s.location.brief != location.brief)]
        if location.brief != raised.brief and failure:
            steps.append(Step(f"`{failure.kind}` is raised here", raised))
        caught = " The cell caught the error." if failure and not failure.fatal else ""
        finding = Finding(
            rule=rule,
            family="value",
            severity=severity_of(failure),
            message=capital(message),
            explanation=explanation + caught,
            location=location,
            story=tuple(dict.fromkeys(steps)),
            shapes=tuple(shapes),
            function=clash.function,
            marks=(Mark("fault", clash.node, location.brief),) if clash.node else (),
            explains=keys(failure),
        )
        finding = offer(finding, *goals)
        if by_hand and not finding.fixes:
            reason = finding.no_fix.reason if finding.no_fix else ""
            return replace(finding, no_fix=NoFix(reason, by_hand))
        return finding


def cases(trace: Trace, probe: Probe, *kinds: str) -> Iterator[Case]:
    return (Case(clash, trace, probe) for clash in probe.data.clashes() if clash.kind in kinds)


@dataclass(frozen=True)
class Written:
    node: ast.expr | ast.stmt | None
    operands: list[ast.expr | None]


def written(clash: Clash, frame: Frame, program: Program, probe: Probe) -> Written:
    """Returns the operator or the call on a line that met a clash, and each operand's part."""
    unknown: list[ast.expr | None] = [None] * len(clash.operands)
    if clash.feed and clash.feed.sites and clash.feed.sites[-1].frame.source == frame.source:
        site = clash.feed.sites[-1]
        if site.frame.line <= frame.line <= site.end_line:
            return Written(declared.call_at(site), unknown)
    call = call_named(frame, probe, clash.api) if clash.api else None
    is_pair = call is None and clash.kind == "op" and len(clash.operands) == 2
    if is_pair and (found := _operator(clash, frame, program)):
        return found
    if call is None and clash.kind != "op":
        call = _call_of_object(clash, frame, program)
    if call is None:
        return Written(None, unknown)
    given = arguments.arguments(program, call)
    passed = [*given.positional, *given.keywords.values()]
    names = clash.parameters if clash.kind == "op" else ()
    if clash.kind == "loss":
        names = ("labels", "logits") if "logits" in clash.name else ("y_true", "y_pred")
    parts = [arguments.argument(program, call, name) for name in names]
    items = getattr(passed[0], "elts", []) if passed else []
    if items[1:] and len(unknown) - len(items) in (0, 1):
        return Written(call, [*items, None][: len(unknown)])
    if not all(parts) or len(parts) != len(unknown):
        is_direct = clash.kind != "op" or _is_op_itself(clash)
        parts = [*passed, *unknown][: len(unknown)] if is_direct else unknown
    return Written(call, [p if p and syntax.contains(call, p) else None for p in parts])


def _is_op_itself(clash: Clash) -> bool:
    """Does the library's function only hand its arguments to the op of the same name?"""
    api = (clash.api or "?").replace("_", "").removesuffix("v2")
    return clash.name.lower().removeprefix("batch").removeprefix("resource").rstrip("v23") in api


def _operator(clash: Clash, frame: Frame, program: Program) -> Written | None:
    """Returns the operator that made the op, by its operands or else by its turn in the line."""
    found = []
    statement = syntax.statement_at(frame)
    for node in (*syntax.walk(syntax.header(statement)), statement) if statement else ():
        if isinstance(node, ast.BinOp | ast.AugAssign):
            operator: ast.AST = node.op
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            operator = node.ops[0]
        else:
            continue
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        values = [types.value_of(program, part) for part in parts]
        is_python = all(value and value.kind in ("int", "float", "array") for value in values)
        may_fit = all(map(_may_be, values, clash.operands))
        is_kind = clash.name not in _OPS or clash.name in _OPERATORS.get(type(operator), ())
        if is_kind and not is_python:
            order = syntax.span(node)[1], -node.col_offset
            found.append((order, Written(node, [*parts]) if may_fit else None))
    ordered = [each for _, each in sorted(found, key=lambda pair: pair[0])]
    fitting = [each for each in ordered if each]
    if len(fitting) == 1:
        return fitting[0]
    return ordered[clash.earlier % len(ordered)] if fitting and clash.name in _OPS else None


def _may_be(value: Value | None, tensor: Tensor) -> bool:
    if value is None or tensor.shape is None:
        return True
    shape = () if value.kind in NUMBERS else value.shape
    return shape is None or len(shape) == len(tensor.shape)


def _call_of_object(clash: Clash, frame: Frame, program: Program) -> ast.Call | None:
    """Returns the call on a line of the layer or the loss."""
    made, calls = declared.call_of(clash.declared), syntax.calls_at(frame)
    found = [call for call in calls if call.func is made]
    for call in calls if not found else ():
        symbol = symbols.symbol(program, call.func)
        kinds = {"Loss"} if clash.kind == "loss" else {clash.name}
        if symbol and not symbol.is_class and not kinds.isdisjoint(symbol.classes):
            found.append(call)
    return found[0] if len(found) == 1 else None


def short(node: ast.expr) -> str:
    text = " ".join(syntax.text(node).split())
    return text if len(text) <= MAX_NAME else text[: MAX_NAME - 3] + "..."


def quoted(name: str) -> str:
    """Returns a name as code, and words such as "the labels" as they are."""
    return name if name.startswith(("the ", "its ", "input ", "operand ")) else f"`{name}`"


def spelled(shape: Shape) -> str:
    """Returns `[?, 3]`."""
    return f"[{', '.join(_sizes(shape))}]"


def _sizes(shape: Shape) -> tuple[str, ...]:
    return ("...",) if shape is None else tuple("?" if n is None else str(n) for n in shape)


def span_of(tensor: Tensor) -> str:
    """Returns its range in words, or nothing."""
    if tensor.low is None or tensor.high is None:
        return ""
    low, high = number(tensor.low), number(tensor.high)
    return f"all {low}" if low == high else f"{low} to {high}"


def row(name: str, tensor: Tensor, *axes: int, marks_dtype: bool = False) -> ShapeRow:
    marked = tuple(axis % len(tensor.shape) for axis in axes) if tensor.shape else ()
    return ShapeRow(name, tensor.dtype, _sizes(tensor.shape), marked, marks_dtype, span_of(tensor))


def by_last_axes(rows: Sequence[ShapeRow]) -> list[ShapeRow]:
    """Returns the rows lined up as broadcasting has them."""
    rank = max((len(each.sizes) for each in rows), default=0)
    return [replace(each, indent=rank - len(each.sizes)) for each in rows]


def step(text: str, at: ast.expr | Location | None) -> Step | None:
    """Returns a sentence of the story, if its place is known."""
    return Step(text, at if isinstance(at, Location) else syntax.location(at)) if at else None


def place(node: ast.expr | None) -> Location | None:
    return syntax.location(node) if node else None


def differing(first: Shape, second: Shape) -> tuple[list[int], list[int]]:
    """Returns each shape's axes that differ, or that the other lacks."""
    if first is None or second is None:
        return [], []
    pairs = enumerate(zip(first, second, strict=False))
    axes = [axis for axis, (a, b) in pairs if a != b and None not in (a, b)]
    if len(first) == len(second):
        return axes, axes
    shared = min(len(first), len(second))
    return [*axes, *range(shared, len(first))], [*axes, *range(shared, len(second))]


def place_of(maker: Maker, probe: Probe) -> Location | None:
    """Returns the user's code that stands for a step, if any does."""
    if call := declared.call_of(maker.declared):
        return syntax.location(call)
    if maker.declared and maker.declared.sites:
        return maker.declared.sites[-1].frame.location()
    if maker.stack and maker.kind in ("op", "constant"):
        return point(maker.stack[-1], call_named(maker.stack[-1], probe, maker.api))
    return None


def subject(maker: Maker, probe: Probe) -> str:
    """Returns words such as "the `Dense` layer" or "`tf.reshape`"."""
    if maker.kind == "input":
        return "the model's input"
    if maker.kind == "layer" and maker.declared:
        return f"the `{maker.declared.kind}` layer"
    if maker.kind == "variable":
        return "a variable"
    if maker.kind == "argument":
        return f"the argument `{maker.result.name}`" if maker.result.name else "the data"
    call = call_named(maker.stack[-1], probe, maker.api) if maker.stack else None
    name = syntax.dotted(call.func) if call else None
    return f"`{name}`" if name else "this line" if maker.stack else "a tensor from outside"


def size_step(name: str, tensor: Tensor, axis: int, probe: Probe) -> Step | None:
    """Returns the sentence that tells where a size came from."""
    if axis >= len(tensor.shape or ()):
        return None
    maker, size = probe.data.size_maker(tensor, axis), (tensor.shape or ())[axis]
    if size is None or not (at := place_of(maker, probe)):
        return None
    how = f"`{maker.setting}` of " if maker.setting else ""
    return Step(f"The {size} of {quoted(name)} comes from {how}{subject(maker, probe)}", at)


def fit(first: Shape, second: Shape) -> bool:
    """Have they one rank, and the same sizes where both are known?"""
    return len(first or ()) == len(second or ()) and not differing(first, second)[0]


def against(name: str, given: Tensor, taker: str, wanted: Shape) -> list[ShapeRow]:
    """Returns a tensor's row, and that of the shape that it should have."""
    own, theirs = differing(given.shape, wanted)
    return [row(name, given, *own), row(taker, Tensor(0, "", wanted), *theirs)]


def sizes_of(program: Program, node: ast.Tuple | ast.List) -> Shape:
    """Returns the shape that a tuple or a list spells, or None if not all of it is known."""
    values = [types.value_of(program, size) for size in node.elts]
    if not all(value and value.kind in ("int", "none") for value in values):
        return None
    return tuple(None if v is None or v.number is None else int(v.number) for v in values)


def read_sizes(text: str) -> Sizes:
    """Returns the shape that a message spells as `None, 3`."""
    return tuple(int(size) if size.isdigit() else None for size in re.findall(r"\w+", text))
