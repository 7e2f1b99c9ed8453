"""Rewrites of Python's iteration over a tensor, or indexing by one, as ops or as a graph loop."""

from __future__ import annotations

import ast

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import dotted, find, last_name, names_in
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.rules.support.scenes import Scene

MAX_UNSTACKED = 32
_FOLDS = {"sum": "sum", "max": "max", "min": "min", "any": "any", "all": "all"}
_JOINS = ("stack", "convert_to_tensor")


def with_ops(scene: Scene) -> Fix | None:
    for part in statements.header(scene.statement):
        for node in find(part, ast.expr):
            if edits := _rewrite(scene, node):
                return scene.fix(
                    "Use the op that does the same",
                    "review",
                    "The same values, as a tensor.",
                    *edits,
                )
    return None


def _rewrite(scene: Scene, node: ast.expr) -> list[Edit]:
    syntax, tf, parent = scene.syntax, scene.tf, scene.syntax.parent(node)
    if not scene.says("Iterating|interpreted as an integer"):
        return _pick(scene, node) if isinstance(node, ast.Subscript) else []
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and _is_graph_range(
        scene, node.generators[0].iter
    ):
        return _comprehension(scene, node)
    if not scene.says("Iterating"):
        return _pick(scene, node) if isinstance(node, ast.Subscript) else []
    if isinstance(node, ast.Call) and dotted(node.func) in _FOLDS and _folds_a_tensor(scene, node):
        name = f"{tf}.reduce_{dotted(node.func)}"
        return [
            rewrite.replace(syntax, node.func, name),
            *rewrite.set_keyword(syntax, node, "axis", "0"),
        ]
    unpacked = isinstance(parent, ast.Assign) and isinstance(
        parent.targets[0], ast.Tuple | ast.List
    )
    if unpacked and node is getattr(parent, "value", None) and not isinstance(node, ast.Tuple):
        return rewrite.wrap(
            syntax, node, f"{tf}.unstack(", f", {len(statements.targets(scene.statement))})"
        )
    listed = isinstance(parent, ast.Starred) or dotted(getattr(parent, "func", node)) in (
        "list",
        "tuple",
        "zip",
        "enumerate",
    )
    looped = isinstance(parent, ast.For) and parent.iter is node
    if (listed or looped) and _is_whole_tensor(scene, node) and _is_short(scene):
        others = [a for a in getattr(parent, "args", [node]) if _is_whole_tensor(scene, a)]
        return [
            edit for other in others for edit in rewrite.wrap(syntax, other, f"{tf}.unstack(", ")")
        ]
    return []


def _is_whole_tensor(scene: Scene, node: ast.expr) -> bool:
    if value := scene.value(node):
        return value.kind in ("symbolic", "variable")
    python = isinstance(node, (*statements.COMPREHENSIONS, ast.List, ast.Tuple))
    return (
        not python
        and dotted(getattr(node, "func", node)) not in ("zip", "enumerate", "range")
        and scene.is_tensor(node)
    )


def _folds_a_tensor(scene: Scene, call: ast.Call) -> bool:
    return len(call.args) == 1 and not call.keywords and _is_whole_tensor(scene, call.args[0])


def _is_graph_range(scene: Scene, node: ast.expr) -> bool:
    if isinstance(node, ast.Call) and dotted(node.func) in ("zip", "enumerate"):
        return any(_is_whole_tensor(scene, part) for part in node.args)
    is_range = isinstance(node, ast.Call) and dotted(node.func) == "range"
    return scene.is_tensor(node) if is_range else _is_whole_tensor(scene, node)


def _is_short(scene: Scene) -> bool:
    culprit = scene.probe.python.culprit(scene.failure.key)
    return bool(
        culprit and culprit.shape and (culprit.shape[0] or MAX_UNSTACKED + 1) <= MAX_UNSTACKED
    )


def _comprehension(scene: Scene, node: ast.ListComp | ast.GeneratorExp) -> list[Edit]:
    syntax, tf, loop = scene.syntax, scene.tf, node.generators[0]
    if len(node.generators) > 1 or "#" in syntax.text(node):
        raise CannotEdit("more than one loop")
    sources, maker = [loop.iter], dotted(getattr(loop.iter, "func", node))
    if isinstance(loop.iter, ast.Call) and maker in ("zip", "enumerate"):
        sources = loop.iter.args
    outer = syntax.parent(node)
    joined = statements.is_named(outer, *_JOINS) and len(getattr(outer, "args", ())) == 1
    if (
        not joined
        and not loop.ifs
        and maker != "range"
        and _is_short(scene)
        and not statements.is_named(loop.iter, "range")
    ):
        whole = (source for source in sources if _is_whole_tensor(scene, source))
        return [
            edit for source in whole for edit in rewrite.wrap(syntax, source, f"{tf}.unstack(", ")")
        ]
    elements = syntax.text(loop.iter)
    if maker == "range":
        elements = f"{tf}.{elements}"
    elif maker == "enumerate":
        first = syntax.text(sources[0])
        elements = f"({tf}.range({tf}.shape({first})[0]), {first})"
    elif maker == "zip":
        elements = f"({', '.join(map(syntax.text, sources))})"
    if isinstance(loop.target, ast.Name):
        function = f"lambda {loop.target.id}: {{}}"
    elif maker in ("zip", "enumerate"):
        taken = ", ".join(map(syntax.text, getattr(loop.target, "elts", ())))
        function = f"lambda row: (lambda {taken}: {{}})(*row)"
    else:
        raise CannotEdit("the rows are taken apart")
    for condition in loop.ifs:
        keeps = function.replace("{}", syntax.text(condition))
        if maker in ("zip", "enumerate"):
            raise CannotEdit("rows of several tensors are filtered")
        mask = f"{tf}.map_fn({keeps}, {elements}, fn_output_signature={tf}.bool)"
        elements = f"{tf}.boolean_mask({elements}, {mask})"
    culprit = scene.probe.python.culprit(scene.failure.key)
    same_type = (
        maker not in ("zip", "enumerate", "range") and culprit and "float" in (culprit.dtype or "")
    )
    reads_floats = any("float" in (value.dtype or "") for value in scene.tensors_in(node))
    kind = scene.float_type if reads_floats or "float" in syntax.text(node.elt) else "int32"
    typed = "" if same_type else f", fn_output_signature={tf}.{kind}"
    mapped = f"{tf}.map_fn({function.replace('{}', syntax.text(node.elt))}, {elements}{typed})"
    if isinstance(outer, ast.Call) and outer.args[:1] == [node]:
        name, rest = last_name(outer.func), len(outer.args) + len(outer.keywords) - 1
        if joined and not rest:
            return [rewrite.replace(syntax, outer, mapped)]
        if (
            name in (*_FOLDS, "add_n")
            and not rest
            and (name == "add_n" or dotted(outer.func) == name)
        ):
            return [
                rewrite.replace(
                    syntax, outer, f"{tf}.reduce_{_FOLDS.get(name, 'sum')}({mapped}, axis=0)"
                )
            ]
        if name in ("stack", "concat"):
            raise CannotEdit("the rows are joined along another axis")
    return [rewrite.replace(syntax, node, mapped)]


def _pick(scene: Scene, node: ast.Subscript) -> list[Edit]:
    """A Python list is indexed by a tensor."""
    syntax, tf, held = scene.syntax, scene.tf, scene.value(node.value)
    if not held or held.kind not in ("list", "array") or not scene.is_tensor(node.slice):
        return []
    for loop in syntax.enclosing(node):
        counted = isinstance(loop, ast.For) and names_in(loop.target) & names_in(node.slice)
        if counted and isinstance(loop, ast.For) and statements.is_named(loop.iter, "range"):
            assert isinstance(loop.iter, ast.Call)
            if not any(map(scene.is_tensor, loop.iter.args)):
                return [rewrite.replace(syntax, loop.iter.func, "range")]
    container, index, call = syntax.text(node.value), syntax.text(node.slice), syntax.parent(node)
    if isinstance(call, ast.Call) and call.func is node:
        item = names.unused(syntax, "chosen")
        arguments = syntax.text(call)[len(syntax.text(node)) :]
        branches = f"[lambda {item}={item}: {item}{arguments} for {item} in {container}]"
        return [
            rewrite.replace(
                syntax, call, f"{tf}.switch_case({tf}.cast({index}, {tf}.int32), {branches})"
            )
        ]
    if held.kind == "list" and (
        held.item is None or held.item.kind in ("layer", "function", "other")
    ):
        raise CannotEdit("no tensor holds such items")
    return [rewrite.replace(syntax, node, f"{tf}.gather({container}, {index})")]


def as_graph_loop(scene: Scene) -> Fix | None:
    syntax, loop = scene.syntax, scene.statement
    if isinstance(loop, ast.While):
        edits = rewrite.wrap(syntax, loop.test, f"{scene.tf}.convert_to_tensor(", ")")
    elif (
        isinstance(loop, ast.For)
        and isinstance(loop.iter, ast.Call)
        and dotted(loop.iter.func) == "range"
    ):
        edits = [rewrite.replace(syntax, loop.iter.func, f"{scene.tf}.range")]
    else:
        return None
    effect = "The loop runs in the graph, and its counter is a tensor."
    return scene.fix("Make it a graph loop", "review", effect, *edits)
