"""What the names in a cell mean, and which names a fix may use."""

from __future__ import annotations

import ast

from tfdebug_ext.edits.rewrite import add_import
from tfdebug_ext.edits.syntax import Syntax, dotted, find, names_in, parameters, stores
from tfdebug_ext.model.fix import Edit
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.probe import Probe


def resolve(syntax: Syntax, node: ast.AST, probe: Probe) -> Symbol | None:
    """The live object behind a name, through local aliases and imports."""
    if (name := dotted(node)) is None:
        return None
    root, dot, rest = name.partition(".")
    if function := syntax.function_of(node):
        if root in parameters(function):
            return None
        if local := stores(function, root):
            alias = syntax.parent(local[0])
            if len(local) > 1 or not isinstance(alias, ast.Assign):
                return None
            target = dotted(alias.value)
            return probe.resolve(target + dot + rest) if target else None
    imported = syntax.imported(root)
    return probe.resolve(imported + dot + rest) if imported else probe.resolve(name)


def is_call_of(
    syntax: Syntax, node: ast.AST | None, probe: Probe, package: str, *names: str
) -> bool:
    symbol = resolve(syntax, node.func, probe) if isinstance(node, ast.Call) else None
    return symbol is not None and symbol.is_a(package, *names)


def ours(syntax: Syntax, probe: Probe, module: str, name: str) -> tuple[str, list[Edit]]:
    """How to spell one of our drop-ins without shadowing a name of the user's, and its import."""
    full = f"{module}.{name}"
    if syntax.imported(name) == full:
        return name, []
    bound = probe.resolve(name)
    if (bound and not bound.is_a("tfdebug_ext", name)) or name in _words(syntax):
        return full, [] if syntax.imported(module) else [add_import(syntax, f"import {module}")]
    return name, [add_import(syntax, f"from {module} import {name}")]


def tensorflow(syntax: Syntax, probe: Probe) -> tuple[str, list[Edit]]:
    """The notebook's name for TensorFlow, and an import if it has none."""
    if syntax.source.file:
        given = (name for node in find(syntax.tree, ast.Import) for name in node.names)
        if own := next((name for name in given if name.name == "tensorflow"), None):
            return own.asname or own.name, []
    elif alias := probe.module_alias("tensorflow"):
        return alias, []
    if "tf" in _words(syntax) or (probe.resolve("tf") and not syntax.source.file):
        return "tensorflow", [add_import(syntax, "import tensorflow")]
    return "tf", [add_import(syntax, "import tensorflow as tf")]


def unused(syntax: Syntax, name: str) -> str:
    taken = _words(syntax)
    while name in taken:
        name += "_"
    return name


def _words(syntax: Syntax) -> set[str]:
    defined = {
        getattr(node, "asname", None) or getattr(node, "name", "") for node in ast.walk(syntax.tree)
    }
    return names_in(syntax.tree) | defined | {a.arg for a in find(syntax.tree, ast.arg)}
