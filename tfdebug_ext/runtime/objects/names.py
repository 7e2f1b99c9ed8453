"""Looks up the user's dotted names without running a property or `__getattr__` of theirs."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from tfdebug_ext.model.observed import Symbol

MISSING = object()


def look_up(dotted: str, scope: Mapping[str, Any], modules: bool = False) -> Any:
    root, *attributes = dotted.split(".")
    value = scope.get(root, sys.modules.get(root, MISSING) if modules else MISSING)
    for name in attributes:
        if value is MISSING:
            break
        if issubclass(type(value), ModuleType):
            value = getattr(value, name, MISSING)  # TensorFlow loads its submodules lazily.
        else:
            value = inspect.getattr_static(value, name, MISSING)
    return value


def symbol(value: Any) -> Symbol | None:
    if value is MISSING:
        return None
    if type(value) is functools.partial:
        return Symbol("functools", "partial")
    if issubclass(type(value), ModuleType):
        return Symbol(value.__name__, "")
    if type(value) is np.ufunc:
        own = vars(np).get(value.__name__) is value
        return Symbol("numpy" if own else "scipy.special", value.__name__)
    named = value if inspect.isroutine(value) or isinstance(value, type) else type(value)
    # Our masked layers share `__name__` with Keras's, which is how weight files find them.
    name = getattr(named, "__qualname__" if isinstance(named, type) else "__name__", "")
    return Symbol(str(getattr(named, "__module__", "")), str(name).rpartition(".")[2])


def module_alias(module: str, scope: Mapping[str, Any]) -> str | None:
    wanted = sys.modules.get(module, MISSING)
    return min((name for name, value in scope.items() if value is wanted), key=len, default=None)
