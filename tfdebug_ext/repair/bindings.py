"""Puts back the names that a run rebound, as in `x = x / 255` or `step += 1`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any

from tfdebug_ext.analysis.scopes import writes_of
from tfdebug_ext.analysis.syntax import find, parse
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.statements import read_first

MAX_BYTES = 256 * 2**20
_SMALL = (int, float, bool, complex, type(None))


def _size(value: Any) -> int | None:
    """Of an array or an eager tensor, without importing either library."""
    kind = type(value)
    if kind.__name__ == "EagerTensor":
        return int(value.shape.num_elements() * value.dtype.size)
    return int(value.nbytes) if kind.__module__ == "numpy" and hasattr(kind, "flat") else None


class Bindings:
    def __init__(self, source: Source, names: Mapping[str, Any]) -> None:
        tree = parse(source) or ast.Module([], [])
        used, bound = read_first(tree.body), writes_of(tree)
        updated = [node.target for node in find(tree, ast.AugAssign)]
        updated += [n for n in find(tree, ast.Subscript) if isinstance(n.ctx, ast.Store)]
        written = {getattr(getattr(node, "value", node), "id", None) for node in updated}
        self._silent = bound - used
        self._before: dict[str, Any] = {}
        self._arrays: dict[str, tuple[Any, Any]] = {}
        self._after: dict[str, Any] = {}
        self._digests: dict[str, int] = {}
        self.too_large: list[str] = []
        room = MAX_BYTES
        for name, value in names.items():
            size = _size(value)
            if name in used and (name in bound or name in written):
                if (size or 0) > room:
                    self.too_large.append(name)
                    continue
                room -= size or 0
                if name in written and size and hasattr(value, "flat"):
                    self._arrays[name] = value, value.copy()
                self._before[name] = value
            elif type(value) in _SMALL or (size is not None and size <= 1024):
                self._before[name] = value  # A function may rebind it, through `global`.
            elif name not in bound and type(value).__name__ in ("ResourceVariable", "Variable"):
                self._before[name] = value  # As in `w = w - step`, which leaves a graph's tensor.

    def keep_changed(self, names: Mapping[str, Any]) -> None:
        """Call when the run ends."""
        self._before = {n: v for n, v in self._before.items() if n in names and names[n] is not v}
        self._after = {name: names[name] for name in self._before}
        self._arrays = {n: p for n, p in self._arrays.items() if p[0].tobytes() != p[1].tobytes()}
        self._digests = {name: hash(pair[0].tobytes()) for name, pair in self._arrays.items()}

    @property
    def changed(self) -> list[str]:
        return [name for name in {**self._before, **self._arrays} if name not in self._silent]

    def is_current(self, namespace: Mapping[str, Any]) -> bool:
        rebound = (namespace.get(n) is not self._after[n] for n in self.changed if n in self._after)
        written = (hash(self._arrays[n][0].tobytes()) != d for n, d in self._digests.items())
        return not any(rebound) and not any(written)

    def restore(self, namespace: dict[str, Any]) -> Callable[[], None]:
        """Returns the way back for the arrays. The caller keeps the names."""
        namespace.update(
            {n: v for n, v in self._before.items() if namespace.get(n) is self._after[n]}
        )
        after = [(array, array.copy()) for array, _ in self._arrays.values()]
        for array, before in self._arrays.values():
            array[...] = before

        def undo() -> None:
            for array, values in after:
                array[...] = values

        return undo
