"""Gives an edited function or class its new code where it stands.

Models, callbacks and `tf.function`s hold the old object, so binding its name anew would not reach
them. Objects are found by where their code came from, which also finds those of an earlier run
of the same cell, and spares a name that has come to mean something else.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any

from tfdebug_ext.analysis.scopes import writes_of
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.cells import Cells
from tfdebug_ext.repair.statements import Defined, definitions
from tfdebug_ext.runtime.objects import user_owned
from tfdebug_ext.runtime.objects.callables import python_function
from tfdebug_ext.runtime.objects.referrers import Function, ReferrerGraph
from tfdebug_ext.runtime.state import built_objects, dead_tensors, weights

_ABSENT = object()


def execute(
    shell: Any, cells: Cells, source: Source, body: Sequence[ast.stmt], into: dict[str, Any]
) -> None:
    code = shell.compile(ast.Module(list(body), []), cells.register(source), "exec")
    exec(code, shell.user_global_ns, into)


def _same(a: Sequence[ast.AST], b: Sequence[ast.AST]) -> bool:
    return list(map(ast.dump, a)) == list(map(ast.dump, b))


class Redefinition:
    def __init__(
        self,
        cells: Cells,
        web: ReferrerGraph,
        was: Source,
        tree: ast.Module,
        now: Source,
        node: Defined,
    ) -> None:
        """`tree` is the cell as it `was`, and `node` a definition in the cell as it is `now`."""
        self.source, self.node, self.name = now, node, node.name
        self._web = web
        namesakes = [d for d in definitions(tree) if (d.name, type(d)) == (node.name, type(node))]
        self.old = min(namesakes, key=lambda d: abs(d.lineno - node.lineno), default=None)

        def is_ours(function: FunctionType) -> bool:
            code = function.__code__
            if code.co_qualname.partition(".")[0] != node.name:
                return False
            if code.co_filename == "<timed exec>":
                return any(line.startswith("%%time") for line in was.lines)
            frame = cells.locate(code.co_filename, code.co_firstlineno, "")
            if frame is None or frame.source.hash != was.hash:
                return False
            ahead = (d for d in namesakes if (d.end_lineno or 0) >= frame.line)
            return next(ahead, self.old) is self.old

        self.functions = list(filter(is_ours, web.of(FunctionType))) if self.old else []
        """The old function or methods, and the closures that they made."""
        self.classes = [
            kind
            for kind in web.of(type)
            if kind.__qualname__ == node.name
            and any(python_function(m) in self.functions for m in vars(kind).values())
        ]

    @property
    def in_place(self) -> bool:
        """False for a class whose instances cannot stay what they are."""
        old, new = self.old, self.node
        if not isinstance(old, ast.ClassDef) or not isinstance(new, ast.ClassDef):
            return True
        return _same(*([*c.bases, *c.keywords, *c.decorator_list] for c in (old, new)))

    def members(self) -> list[ast.stmt]:
        """Those of a class that are new or changed."""
        known = set(map(ast.dump, self.old.body if self.old else ()))
        return [member for member in self.node.body if ast.dump(member) not in known]

    def run(self, shell: Any, cells: Cells, undo: ExitStack) -> None:
        namespace, node = shell.user_ns, self.node
        bound = namespace.get(self.name, _ABSENT)
        is_current = not (self.functions and bound is not _ABSENT) or self._is_old(bound)
        if self.old and not self.functions and python_function(bound):
            return  # A later cell has defined the name, and nothing holds the old function.
        if self.classes and self.in_place:
            node = copy.copy(node)
            node.decorator_list = []  # They would register the new class, which nothing is of.
            for kind in self.classes:
                execute(shell, cells, self.source, [node], namespace)
                self._adopt_class(kind, namespace[self.name], undo)
            is_current = False
        else:
            execute(shell, cells, self.source, [node], namespace)
            new = namespace[self.name]
            if (function := python_function(new)) is not None:
                self._adopt_code(function, undo)
                is_current = is_current and not (self._is_old(bound) and adopt(bound, new, undo))
        if not is_current:
            rebind(namespace, self.name, bound)

    def _is_old(self, bound: Any) -> bool:
        known = (*self.classes, *self.functions)
        return any(bound is old or python_function(bound) is old for old in known)

    def _adopt_class(self, old: type, new: type, undo: ExitStack) -> None:
        assert self.old
        before, after = ({n for m in c.body for n in writes_of(m)} for c in (self.old, self.node))
        for name in before - after:
            _set(old, self._mangled(name), _ABSENT, undo)
        for name in {self._mangled(n) for member in self.members() for n in writes_of(member)}:
            member, previous = vars(new)[name], vars(old).get(name)
            if function := python_function(member):
                _point_super_at(old, function)
                self._adopt_code(function, undo)
            if not adopt(previous, member, undo):
                _set(old, name, member, undo)

    def _mangled(self, name: str) -> str:
        private = name.startswith("__") and not name.endswith("__")
        return f"_{self.name.lstrip('_')}{name}" if private else name

    def _adopt_code(self, new: FunctionType, undo: ExitStack) -> None:
        codes = dict(_by_name(new.__code__))
        for old in self.functions:
            code = codes.get(old.__code__.co_qualname)
            if code is None or code.co_freevars != old.__code__.co_freevars:
                continue
            _set(old, "__code__", code, undo)
            if code is new.__code__:
                _set(old, "__defaults__", new.__defaults__, undo)
                _set(old, "__kwdefaults__", new.__kwdefaults__, undo)

    def reread(self) -> None:
        """For the layers of an edited class, and the `tf.function`s around edited functions."""
        for function in self._web.of(Function):
            inner = function.python_function
            if getattr(inner, "__func__", inner) in self.functions:
                built_objects.reread_signature(function)
        for instance in self._web.of(tuple(self.classes)):
            built_objects.reread_methods(instance)


def _by_name(code: CodeType) -> Iterator[tuple[str, CodeType]]:
    """Less those, such as two lambdas, that a name cannot tell apart."""
    named = [(inner.co_qualname, inner) for inner in user_owned.codes(code)]
    counts = Counter(name for name, _ in named)
    return (pair for pair in named if counts[pair[0]] == 1)


def rebind(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def binding(namespace: dict[str, Any], name: str) -> Any:
    """For `rebind`."""
    return namespace.get(name, _ABSENT)


def adopt(old: Any, new: Any, undo: ExitStack) -> bool:
    """Can the old callable stay? A `tf.function` takes on the new one's code and options."""
    if type(old) is Function and type(new) is Function:
        dead_tensors.forget_traces([old])
        undo.callback(weights.snapshot(old))
        vars(old).update(vars(new))
        return True
    if hasattr(type(old), "cache_clear"):
        old.cache_clear()
    plain = type(old) is FunctionType and type(new) is FunctionType
    return plain and old.__code__ is new.__code__ and not hasattr(new, "__wrapped__")


def _set(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    def put(value: Any) -> None:
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)

    old = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name)
    if old is not value:
        put(value)
        undo.callback(put, old)


def _point_super_at(owner: type, function: FunctionType) -> None:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name == "__class__":
            cell.cell_contents = owner
