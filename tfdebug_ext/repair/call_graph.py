"""Follows a statement's calls into the notebook's own code, to tell whether it does work."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from tfdebug_ext.analysis.syntax import (
    Definition,
    find,
    is_store,
    last_name,
    parameters,
)
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.repair.statements import (
    ADDING,
    Defined,
    Statement,
    call_nodes,
    calls,
    definitions,
    read_first,
)

_FILLING = ADDING | {"appendleft", "update", "setdefault", "put", "push"}
_WORK = re.compile(
    r"(^|\.)(fit\w*|train(?!_test_split)(_\w+)?|evaluate|adapt|apply_gradients|minimize|gradient|assign\w*"
    r"|get_file|load\w*|\w*download\w*|url(open|retrieve)|from_pre(set|trained)"
    r"|read_(csv|parquet)|\w*from_directory|save\w*|export|dump|open|system|input|next)$"
    r"|opt\w*\.apply$|tuner\.search$|^(requests|subprocess|shutil)\."
)


def _free(node: Defined) -> set[str]:
    return read_first(node.body) - {parameter.arg for parameter in find(node, ast.arg)}


def _run_by(node: Defined) -> list[ast.stmt]:
    """Returns a function's body, and those of the functions inside it that it calls."""
    inner = [found for found in definitions(node) if isinstance(found, Definition)]

    def called_by(caller: Defined) -> list[Defined]:
        names = set().union(*map(calls, caller.body))
        return [found for found in inner if found.name in names]

    called = reachable(called_by(node), called_by)
    return [*node.body, *(statement for found in called for statement in _run_by(found))]


def _callables(node: ast.AST) -> set[str]:
    """Returns what calling this value may call: `f`, or `f()` for whatever `f` returns."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.Attribute):
        return {node.attr}
    if isinstance(node, ast.Lambda):
        return _callees(node.body)
    if isinstance(node, ast.Call):  # It may wrap its arguments, as `tf.function` does.
        made = {f"{name}()" for name in _callables(node.func)}
        return made.union(*map(_callables, (*node.args, *node.keywords)))
    return set().union(*map(_callables, ast.iter_child_nodes(node)))


def _callees(node: ast.AST) -> set[str]:
    return set().union(*(_callables(call.func) for call in call_nodes(node)))


class _Values:
    """What a called name may stand for: an instance, a closure, a wrapper or another name.

    Scopes are not told apart. `Kind.call` stands for the method that Keras calls for an instance.
    """

    def __init__(self, trees: Sequence[ast.Module]) -> None:
        self.bodies: dict[str, list[ast.stmt]] = defaultdict(list)
        self.meanings: dict[str, set[str]] = defaultdict(set)
        self._parameters: dict[str, list[list[str]]] = defaultdict(list)
        nodes = [node for tree in trees for node in ast.walk(tree)]
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                self._read_class(node)
            elif isinstance(node, Definition):
                self._read_function(node)
        for node in nodes:
            self._read_binding(node)

    def _read_class(self, node: ast.ClassDef) -> None:
        instance, call = f"{node.name}()", f"{node.name}.call"
        self.meanings[instance] |= {call, *(f"{last_name(base)}()" for base in node.bases)}
        for method in (found for found in definitions(node) if isinstance(found, Definition)):
            if method.name == "__init__":
                self._parameters[node.name].append([p.arg for p in parameters(method)][1:])
            elif method.name in ("__call__", "call"):
                self.bodies[call if method.name == "call" else instance] += _run_by(method)
            elif "self" in set().union(*map(calls, method.body)):
                self.meanings[method.name].add(instance)

    def _read_function(self, node: Definition) -> None:
        result = f"{node.name}()"
        self._parameters[node.name].append([p.arg for p in parameters(node) if p.arg != "self"])
        returns = (part for part in ast.walk(node) if isinstance(part, ast.Return))
        self.meanings[result] |= set().union(*map(_callables, returns))
        for inner in definitions(node):
            if isinstance(inner, Definition) and inner.name in self.meanings[result]:
                self.bodies[result] += _run_by(inner)

    def _read_binding(self, node: ast.AST) -> None:
        pairs: list[tuple[Iterable[str], ast.expr]] = []
        match node:
            case ast.Assign(targets, value):
                pairs = [(_callables(target), value) for target in targets]
            case ast.AnnAssign(target, value=ast.expr() as value) | ast.For(target, value):
                pairs = [(_callables(target), value)]
            case ast.Call(function, given, keywords):
                for own in self._parameters.get(last_name(function) or "", ()):
                    pairs += (([name], value) for name, value in zip(own, given, strict=False))
                    pairs += (([k.arg], k.value) for k in keywords if k.arg and k.arg in own)
        for names, value in pairs:
            for name in names:
                self.meanings[name] |= _callables(value)


class CallGraph:
    """The notebook's functions and classes by name, to follow a statement's calls into them."""

    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self._bodies: dict[str, list[ast.stmt]] = {}
        self._globals: dict[str, set[str]] = {}
        self._trees = list(trees)
        methods: list[Defined] = []
        for node in (node for tree in self._trees for node in definitions(tree)):
            if isinstance(node, Definition):
                self._bodies[node.name] = _run_by(node)
                self._globals[node.name] = _free(node)
                continue
            self._bodies[node.name] = [ast.Expr(ast.Call(base, [], [])) for base in node.bases]
            for method in definitions(node):
                if method.name == "__init__":
                    self._add(node.name, method)
                else:
                    methods.append(method)
        for method in methods:  # A later function replaces a function of its name, but no method.
            self._add(method.name, method)

    def _add(self, name: str, method: Defined) -> None:
        self._bodies.setdefault(name, []).extend(_run_by(method))
        self._globals.setdefault(name, set()).update(_free(method))

    def reach(self, node: ast.AST) -> set[str]:
        def called_by(name: str) -> Iterator[str]:
            return (callee for inner in self._bodies.get(name, ()) for callee in calls(inner))

        return set(reachable(calls(node), called_by))

    def bodies(self, names: Iterable[str]) -> list[ast.stmt]:
        return [part for name in names for part in self._bodies.get(name, ())]

    def globals_read(self, statement: Statement) -> set[str]:
        """With those of the functions that it calls."""
        called = (self._globals.get(name, ()) for name in self.reach(statement.whole))
        return set(statement.reads).union(*called)

    def is_work(self, node: ast.stmt) -> bool:
        """Might it train, download, or touch a file? A name is the only evidence."""
        if any(map(_WORK.search, self._spelled(node, into_layers=False))):
            return True
        # A layer that keeps a count assigns nothing while a model is only being wired from it.
        spelled = self._spelled(node, into_layers=True)
        return any(_WORK.search(name) for name in spelled if ".assign" not in name)

    @cached_property
    def _values(self) -> _Values:
        return _Values(self._trees)

    def _spelled(self, node: ast.stmt, into_layers: bool) -> Iterator[str]:
        """Yields what is called by all the code that a statement may run."""

        def code(name: str) -> list[ast.stmt]:
            return [*self._bodies.get(name, ()), *self._values.bodies.get(name, ())]

        def called_by(name: str) -> Iterator[str]:
            found = set(self._values.meanings.get(name, ())).union(*map(_callees, code(name)))
            return (callee for callee in found if into_layers or not callee.endswith(".call"))

        reached = reachable(_callees(node), called_by)
        for body in (node, *(part for name in reached for part in code(name))):
            yield from (ast.unparse(call.func) for call in call_nodes(body))

    def changed_later(self, classes: Collection[str], makers: Collection[str]) -> set[str]:
        """Returns the attributes of these classes' objects that code outside `makers` changes."""

        def search(node: ast.AST, is_own: bool) -> Iterator[str]:
            if isinstance(node, ast.ClassDef):
                is_own = node.name in classes
            elif isinstance(node, Definition) and node.name in makers:
                return
            part: ast.AST | None = None
            if isinstance(node, ast.Call) and last_name(node.func) in _FILLING:
                part = getattr(node.func, "value", None)
            elif isinstance(node, ast.Attribute | ast.Subscript) and is_store(node):
                part = node
            while isinstance(part, ast.Attribute | ast.Subscript):
                if isinstance(part, ast.Attribute) and (is_own or last_name(part.value) != "self"):
                    yield part.attr
                part = part.value
            for child in ast.iter_child_nodes(node):
                yield from search(child, is_own)

        return {name for tree in self._trees for name in search(tree, False)}

    def calls_own_code(self, node: ast.stmt) -> bool:
        return not self._bodies.keys().isdisjoint(calls(node))
