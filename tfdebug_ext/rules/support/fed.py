"""Finds and rewrites the data that `fit`, `evaluate` or `predict` is given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Literal

from tfdebug_ext.analysis import arguments, dataflow, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.data import Feed, Stage
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.values import KERAS_STEPS
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared
from tfdebug_ext.rules.support.operands import Case

Part = Literal["x", "y"]
BATCHES = ("batch", "padded_batch", "rebatch", "group_by_window")


def call_of(feed: Feed) -> ast.Call | None:
    call = declared.call_at(feed.sites[-1]) if feed.sites else None
    is_own = call and (syntax.last_name(call.func) or "").endswith((*KERAS_STEPS, "_on_batch"))
    return call if is_own else None


def _passed(program: Program, call: ast.Call, part: Part, validation: bool) -> ast.expr | None:
    position = "xy".index(part)
    if not validation:
        return arguments.argument(program, call, part, position)
    given = arguments.argument(program, call, "validation_data")
    pair = given and dataflow.expression_for(program, given)
    if isinstance(pair, ast.Tuple | ast.List):
        return pair.elts[position] if position < len(pair.elts) else None
    return given if part == "x" else None


def argument(program: Program, feed: Feed, part: Part = "x") -> ast.expr | None:
    """Returns the expression for the inputs or the labels. A dataset holds both."""
    call = call_of(feed)
    return call and _passed(program, call, part if feed.is_arrays else "x", feed.is_validation)


def name(program: Program, feed: Feed | None, part: Part) -> str:
    node = argument(program, feed, part) if feed else None
    dotted = syntax.dotted(node) if feed and feed.is_arrays else None
    return dotted or ("the data" if part == "x" else "the labels")


def _alike(program: Program, feed: Feed, part: Part) -> Iterator[ast.expr]:
    """Yields the feed's own argument, and those of the model's later calls that are like it."""
    call, own = call_of(feed), argument(program, feed, part)
    if call is None or own is None:
        raise Refusal("the data's expression is not in sight")
    yield own
    model, is_labels = syntax.dotted(getattr(call.func, "value", None)), part == "y"
    (tensor,) = (feed.y if is_labels else feed.x)[:1]
    for other in syntax.find(syntax.function_of(call) or syntax.root(call), ast.Call):
        methods = [f"{model}.{name}" for name in KERAS_STEPS if not is_labels or name != "predict"]
        if syntax.span(other) < syntax.span(call) or syntax.dotted(other.func) not in methods:
            continue
        for validation in (False, True):
            given = _passed(program, other, part if feed.is_arrays else "x", validation)
            if given is None or given is own:
                continue
            value = types.value_of(program, given) if feed.is_arrays else None
            if value and value.shape and value.dtype:
                if value.shape[1:] == (tensor.shape or ())[1:] and value.dtype == tensor.dtype:
                    yield given
            elif syntax.same(given, own):
                yield given


def rewrite(patch: Patch, feed: Feed, part: Part, change: Callable[[str, bool], str]) -> None:
    """Changes the inputs or the labels. `change` gets their text, and whether they are a tensor."""
    if len(feed.x if part == "x" else feed.y) != 1:
        raise Refusal("the data has several parts, or comes from a generator")
    for node in _alike(patch.program, feed, part):
        value = types.value_of(patch.program, node)
        if not feed.is_arrays:
            names = ["x", "y", "weight"][: feed.parts or 1]
            parts = ", ".join(change(each, True) if each == part else each for each in names)
            mapped = f"lambda {', '.join(names)}: {f'({parts})' if feed.parts else parts}"
            patch.replace(node, f"{patch.operand(node)}.map({mapped})")
        elif value and value.kind in ("array", "eager"):
            patch.replace(node, change(patch.operand(node), value.kind == "eager"))
        else:
            array = f"{patch.module('numpy', node, 'np')}.asarray({patch.quote(node)})"
            patch.replace(node, change(array, False))


def add_stage(patch: Patch, feed: Feed, stage: str) -> None:
    """Has the model read the dataset through one more stage, such as `batch(32)`."""
    for node in _alike(patch.program, feed, "x"):
        patch.replace(node, f"{patch.operand(node)}.{stage}")


def batch_stages(stages: tuple[Stage, ...]) -> list[Stage]:
    """Returns them last first."""
    return [stage for stage in stages if stage.declared.kind in BATCHES]


def stage_call(stage: Stage) -> ast.Call | None:
    """Returns the user's own call of the method that made a stage."""
    call = declared.call_of(stage.declared)
    return call if call and syntax.last_name(call.func) == stage.declared.kind else None


def method_place(call: ast.Call) -> ast.expr:
    """Returns a stand-in for the `batch(3)` of `rows.batch(3)`, which may be on a later line."""
    if not isinstance(call.func, ast.Attribute):
        return call
    place = ast.copy_location(ast.Name(call.func.attr), call)
    place.lineno = call.func.end_lineno or call.lineno
    place.col_offset = (call.func.end_col_offset or 0) - len(call.func.attr.encode())
    vars(place).update({k: v for k, v in vars(call).items() if k not in vars(place)})
    return place


def data_node(case: Case) -> ast.expr | None:
    """Returns the expression for a model's input, in a call of it or of `fit`."""
    feed = case.clash.feed
    return case.written.operands[0] or (argument(case.program, feed) if feed else None)


def data_place(case: Case) -> Location | None:
    """Returns where that input was last given its value."""
    node = data_node(case)
    return declared.last_set(case.program, node) if node else None
