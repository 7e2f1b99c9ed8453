"""Gives an edit to an earlier cell its effect, without running that cell's other statements.

Running the whole cell again would rebuild its models and lose their weights. Instead its changed
functions are defined again, its changed classes get their new methods in place, and its built
layers are changed where they stand.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import ExitStack
from types import CellType, FunctionType
from typing import Any

from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook.cells import Cells

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_ABSENT = object()


def update_cell(
    shell: Any, cells: Cells, old: Source, new: Source, layers_only: str, undo: ExitStack
) -> list[str]:
    """Returns what was defined again. `layers_only` is the cell with just its layer edits made."""

    def parse(text: str, name: str = "<cell>") -> list[ast.stmt]:
        tree: ast.Module = shell.compile.ast_parse(shell.transform_cell(text), filename=name)
        return tree.body

    before, covered = ({ast.dump(s) for s in parse(text)} for text in (old.text, layers_only))
    # AutoGraph finds a function's source under the name that this registers.
    filename = shell.compile.cache(shell.transform_cell(new.text), new.cell, raw_code=new.text)
    cells.remember(new.text, new)
    namespace, updated = shell.user_ns, []
    for statement in parse(new.text, filename):
        dump = ast.dump(statement)
        if dump in before or (dump in covered and not isinstance(statement, _DEFINITIONS)):
            continue
        name = getattr(statement, "name", None)
        previous = namespace.get(name)
        code = shell.compile(ast.Module([statement], []), filename, "exec")
        exec(code, shell.user_global_ns, namespace)
        if name and _adopt(previous, namespace[name], undo):
            namespace[name] = previous
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            updated.append(f"`{name}`" if name else f"line {statement.lineno}")
    return updated


def _set(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    old = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name)
    setattr(owner, name, value)
    restore: Callable[[], None] = (
        (lambda: delattr(owner, name)) if old is _ABSENT else (lambda: setattr(owner, name, old))
    )
    undo.callback(restore)


def _adopt(old: Any, new: Any, undo: ExitStack) -> bool:
    """Move new code into the old function or class, which other objects still refer to."""
    if isinstance(old, type) and isinstance(new, type):
        for name, member in vars(new).items():
            if function := _python_function(member):
                _point_super_at(old, function)
                if not _adopt(vars(old).get(name), member, undo):
                    _set(old, name, member, undo)
        return True
    if type(old) is FunctionType and type(new) is FunctionType:
        decorated = hasattr(old, "__wrapped__") or hasattr(new, "__wrapped__")
        if not decorated and old.__code__.co_freevars == new.__code__.co_freevars:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                _set(old, name, getattr(new, name), undo)
            return True
    return False


def _python_function(member: Any) -> FunctionType | None:
    """The function inside a method, whatever decorates it."""
    member = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
    while hasattr(member, "__wrapped__"):
        member = member.__wrapped__
    return member if type(member) is FunctionType else None


def _point_super_at(owner: type, function: FunctionType) -> None:
    closure: tuple[CellType, ...] = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, closure, strict=True):
        if name == "__class__":
            cell.cell_contents = owner
