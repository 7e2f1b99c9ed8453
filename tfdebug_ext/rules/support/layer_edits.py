"""Changes how a Keras model is declared: a layer's size or option, its input, or one more layer."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, flow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.data import Declaration, Maker
from tfdebug_ext.model.finding import Step
from tfdebug_ext.model.source import Location
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, losses

NEW_WEIGHTS = "The model is built again, with new weights."
_SHAPES = ("shape", "input_shape", "batch_shape", "batch_input_shape", "input_dim", "input_length")


def own_call(program: Program, made: Declaration | None) -> ast.Call:
    if made is None or (call := declared.own_call(program, made)) is None:
        raise Refusal("the layer was not made by a line of yours that tfcheck saw run")
    if flow.loops_around(call):
        raise Refusal("that line makes several layers")
    return call


def size_argument(program: Program, maker: Maker) -> list[ast.expr]:
    """Returns the argument that gives a layer's size, and the expressions that it stands for."""
    call = declared.own_call(program, maker.declared)
    given = call and maker.setting and arguments.argument(program, call, maker.setting)
    return declared.behind(program, given, maker.declared.sites) if given and maker.declared else []


def size_step(program: Program, maker: Maker) -> Step | None:
    """Returns the step that tells where a layer's size is written, if that is elsewhere."""
    chain = size_argument(program, maker)
    if len(chain) < 2:
        return None
    return Step(f"{syntax.brief(chain[0])} gets its value here", syntax.location(chain[-1]))


def set_size(patch: Patch, maker: Maker, size: int) -> None:
    """A count that is one short gets `+ 1`, since that stays right for other data."""
    own_call(patch.program, maker.declared)
    chain = size_argument(patch.program, maker)
    if not chain or not maker.declared:
        raise Refusal("the layer's size is not one of its arguments")
    given, source = chain[0], chain[-1]
    is_short = maker.declared.setting(maker.setting or "") == size - 1 and size > 2
    if is_short and not isinstance(given, ast.Constant):
        patch.replace(given, f"{patch.operand(given)} + 1")
    elif isinstance(source, ast.Constant) and _is_only_for(patch.program, chain):
        patch.replace(source, str(size))
    else:
        patch.replace(given, str(size))


def _is_only_for(program: Program, chain: list[ast.expr]) -> bool:
    """Is each name on the way from a number to a layer's argument read only on that way?"""
    for name in (node for node in chain if isinstance(node, ast.Name)):
        defined = dataflow.definitions(program, name)
        if len(defined) != 1 or dataflow.uses(program, defined[0]) != [name]:
            return False
    return not isinstance(syntax.parent(chain[-1]), ast.arguments)


def set_option(patch: Patch, made: Declaration | None, name: str, value: str) -> None:
    """A wrapper such as `Bidirectional` takes its options from the layer that it is given."""
    call = own_call(patch.program, made)
    if made and made.kind in ("Bidirectional", "TimeDistributed"):
        inner = arguments.argument(patch.program, call, "layer", 0)
        inner = inner and dataflow.expression_for(patch.program, inner)
        if not isinstance(inner, ast.Call):
            raise Refusal(f"the layer inside `{made.kind}` is not in sight")
        call = inner
    replace_call.set_argument(patch, call, name, value)


class InputShape(NamedTuple):
    call: ast.Call
    keyword: str
    node: ast.expr


def input_shape(program: Program, maker: Maker) -> InputShape | None:
    """Returns the argument that declares the shape of a model's input."""
    if maker.kind != "input" or (call := declared.call_of(maker.declared)) is None:
        return None
    keywords = arguments.arguments(program, call).keywords
    found = symbols.symbol(program, call.func)
    name = found.name if found else syntax.last_name(call.func) or ""
    for keyword in _SHAPES:
        if keyword in keywords and (name, keyword) != ("Embedding", "input_dim"):
            return InputShape(call, keyword, keywords[keyword])
    if call.args and name.rpartition(".")[2] in ("Input", "InputLayer", "build"):
        return InputShape(call, "batch_shape" if name.endswith("build") else "shape", call.args[0])
    return None


def is_own_input(program: Program, maker: Maker) -> bool:
    """Does an `Input` or a layer declare it, and not a function that builds a whole model?"""
    shape = input_shape(program, maker)
    found = symbols.symbol(program, shape.call.func) if shape else None
    return not (found and "applications" in found.module)


def input_place(program: Program, maker: Maker) -> Location | None:
    shape = input_shape(program, maker)
    return syntax.location(shape.node) if shape else None


def set_input(patch: Patch, maker: Maker, sizes: tuple[int | None, ...]) -> None:
    """`sizes` are those of one example. What still holds of the old expression is kept."""
    if (given := input_shape(patch.program, maker)) is None:
        raise Refusal("the model's input was not declared by a line of yours that tfcheck saw run")
    old, node = (maker.result.shape or ())[1:], given.node
    parts = dict(zip(old, getattr(node, "elts", ())[-len(old) :], strict=False)) if old else {}
    texts = [syntax.text(parts[size]) if size in parts else str(size) for size in sizes]
    if given.keyword.startswith("batch"):
        first = getattr(node, "elts", [None])[0]
        texts.insert(0, syntax.text(first) if first else "None")
    text = f"({', '.join(texts)}{'' if texts[1:] else ','})"
    if given.keyword in ("input_dim", "input_length"):
        if len(sizes) == 1:
            patch.replace(node, texts[0])
        else:
            replace_call.exchange_argument(patch, given.call, given.keyword, {"input_shape": text})
    elif syntax.last_name(node) == "shape" and sizes == old[1:]:
        patch.replace(node, f"{patch.operand(node)}[1:]")
    else:
        patch.replace(node, text)


def insert_before(patch: Patch, made: Declaration | None, layer: str) -> None:
    """Puts a layer such as `Flatten()` in front of another, however the model is put together."""
    call = own_call(patch.program, made)
    if any(keyword.arg in _SHAPES for keyword in call.keywords):
        raise Refusal("that layer declares the model's input")
    owner = syntax.dotted(getattr(call.func, "value", None))
    text = f"{owner or losses.keras_of(patch, call.func) + '.layers'}.{layer}"
    outer, added = syntax.parent(call), arguments.receiving_call(call)
    if isinstance(outer, ast.List):
        is_alone = not syntax.location(call).excerpt[: syntax.location(call).column].strip()
        gap = "\n" + " " * call.col_offset if is_alone else " "
        patch.splice(outer, syntax.span(call)[0], syntax.span(call)[0], f"{text},{gap}")
    elif (applied := syntax.call_of(call)) and applied.args:
        patch.wrap(applied.args[0], f"{text}(", ")")
    elif added and syntax.last_name(added.func) == "add":
        patch.insert_before(syntax.statement_of(added), f"{syntax.text(added.func)}({text})")
    else:
        raise Refusal("that layer is made in one place and called in another")
