"""Which function, class or module an expression refers to, however it was imported or aliased."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfdebug_ext.analysis import dataflow, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.source import Frame

GRAPH_PACKAGES = ("tensorflow", "keras", "tf_keras", "tfdebug_ext", "tensorflow_text")
"""Their functions make ops."""
_SHORT = {"tf": "tensorflow", "np": "numpy"}


def sightings(program: Program, name: ast.Name | ast.arg) -> Iterator[Frame]:
    """Yields the lines at which the run may have seen the value that a name reads or is given.

    The nearest come first. They are its own line, and those that only the same definitions reach.
    """
    variable, statement = scopes.variable_of(name), syntax.statement_of(name)
    source, scope = syntax.source_of(name), scopes.running_scope(statement)
    wanted: list[ast.AST] = [name]
    if isinstance(name, ast.Name) and scopes.is_read(name):
        wanted = dataflow.definitions(program, name)
    elif isinstance(statement, syntax.Definition):
        scope = statement
    inline = isinstance(variable.scope, ast.Lambda | syntax.Comprehension)
    if inline or scopes.is_read(name):
        lines = sorted(syntax.own_lines(statement), key=lambda line: abs(line - name.lineno))
        yield from (Frame(source, line) for line in lines)
    if variable.scope is None:
        yield dataflow.module_frame(name)
    elif not inline:
        others = [s for s in syntax.find(scope, ast.stmt) if s is not scope and s is not statement]
        for other in sorted(others, key=lambda s: (s.lineno < name.lineno, s.lineno)):
            reaching = dataflow.reaching(program, variable.name, other).definitions
            if reaching and set(reaching) <= set(wanted):
                yield from (Frame(source, line) for line in syntax.own_lines(other))


def symbol(program: Program, node: ast.AST | None, rest: str = "") -> Symbol | None:
    """Returns what a dotted name refers to, or what its attribute `rest` does, such as `.numpy`."""
    if node is None or (name := syntax.dotted(node)) is None:
        return None
    first = syntax.first_name(node)
    assert first
    for frame in sightings(program, first):
        if found := program.observed.symbol(name + rest, frame):
            return found
    # The line never ran, so the text must tell.
    rest = name.removeprefix(first.id) + rest
    defined = dataflow.definitions(program, first)
    if defined and isinstance(imported := defined[-1], ast.alias):
        return program.observed.symbol(imported_path(imported) + rest)
    value = dataflow.expression_for(program, first)
    if isinstance(value, ast.Attribute) and not dataflow.depends_on(program, value, defined[-1]):
        return symbol(program, value, rest)
    if isinstance(value, ast.Name) and value.id != first.id:
        return symbol(program, value, rest)
    return None


def imported_path(alias: ast.alias) -> str:
    """Returns the dotted name of what an import binds."""
    statement = syntax.parent(alias)
    if isinstance(statement, ast.ImportFrom):
        return f"{statement.module}.{alias.name}"
    return alias.name if alias.asname else alias.name.partition(".")[0]


def library(program: Program, api: str) -> Symbol | None:
    """Returns the symbol of a public name, such as `tf.range`, `np.sum` or the builtin `len`."""
    package, dot, rest = api.partition(".")
    return program.observed.symbol(
        f"{_SHORT.get(package, package)}.{rest}" if dot else f"builtins.{api}"
    )


def refers_to(program: Program, node: ast.AST | None, *apis: str) -> str | None:
    """Returns the one of these public names that the expression refers to."""
    if found := symbol(program, node):
        for api in apis:
            if (wanted := library(program, api)) == found and wanted.is_class == found.is_class:
                return api
    return None


def called(program: Program, node: ast.AST | None, *apis: str) -> str | None:
    """Returns the one of these public names that the node is a call of."""
    return refers_to(program, node.func, *apis) if isinstance(node, ast.Call) else None


def calls_of(program: Program, nodes: syntax.Nodes, *apis: str) -> list[ast.Call]:
    """Returns the calls of these public names in or under some nodes."""
    return [call for call in syntax.find(nodes, ast.Call) if called(program, call, *apis)]


def all_calls_of(program: Program, *apis: str) -> list[ast.Call]:
    """Returns the calls of these public names in the whole program, oldest first."""
    return [call for call in program.find(ast.Call) if called(program, call, *apis)]


def is_method_call(node: ast.AST | None, *names: str) -> bool:
    """Is this a call of a method with one of these names, on whatever object?"""
    function = node.func if isinstance(node, ast.Call) else None
    return isinstance(function, ast.Attribute) and function.attr in names


def makes_ops(program: Program, call: ast.Call) -> bool:
    """Is this a call of a function, a method or a layer of TensorFlow or Keras?"""
    found = symbol(program, call.func)
    return found is not None and found.package in GRAPH_PACKAGES and not found.is_class


def makes_variables(program: Program, call: ast.Call) -> bool:
    """Does this call make a variable, or a layer, metric, optimizer or module that holds some?"""
    found = symbol(program, call.func)
    if found is None or not found.is_class:
        applications = (
            found is not None and ".applications." in found.module and found.name[:1].isupper()
        )
        is_legacy = (
            found is not None
            and found.module.endswith(".backend")
            and found.name.endswith("variable")
        )
        return applications or is_legacy or is_method_call(call, "add_weight", "add_variable")
    return not _STATEFUL.isdisjoint(found.classes)


_STATEFUL = frozenset({"Variable", "Layer", "Metric", "Module", "BaseOptimizer", "_BaseOptimizer"})


def block_of(program: Program, node: ast.AST, *apis: str) -> tuple[ast.With, ast.withitem] | None:
    """Returns the innermost `with` of its function that puts a node under one of these managers."""
    for block in syntax.enclosing(node):
        for item in block.items if isinstance(block, ast.With) else ():
            assert isinstance(block, ast.With)
            made = dataflow.expression_for(program, item.context_expr)
            held = symbol(program, item.context_expr)
            is_instance = held is not None and any(held == library(program, a) for a in apis)
            if (is_instance or called(program, made, *apis)) and not syntax.contains(item, node):
                return block, item
    return None
