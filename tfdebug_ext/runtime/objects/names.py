"""Looks up the user's dotted names without running a property or `__getattr__` of theirs."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from tfdebug_ext.runtime.objects.user_owned import is_users
from tfdebug_ext.runtime.objects.values import MISSING, own_attributes

_SLOTS = ("member_descriptor", "_tuplegetter")


def stored_attribute(value: Any, name: Any) -> Any:
    """Return what an object or its class stores under a name, or MISSING. Nothing is bound."""
    is_class = issubclass(type(value), type)
    found: Any = MISSING if is_class else own_attributes(value).get(name, MISSING)
    if found is MISSING:
        bases = value.__mro__ if is_class else type(value).__mro__
        found = next((vars(base)[name] for base in bases if name in vars(base)), MISSING)
        if type(found).__name__ in _SLOTS and not is_class:
            try:
                return found.__get__(value)
            except AttributeError:
                return MISSING
    return found


def is_library(value: Any) -> bool:
    """Is this a module that the user did not write?"""
    is_module = issubclass(type(value), types.ModuleType)
    return is_module and not is_users(own_attributes(value).get("__name__"))


def attribute(value: Any, name: str) -> Any:
    """Return what `getattr` would, or MISSING where that would run a property."""
    if value is MISSING or value is None:
        return MISSING
    if is_library(value):
        return getattr(value, name, MISSING)  # TensorFlow loads its submodules lazily.
    found, is_class = stored_attribute(value, name), issubclass(type(value), type)
    if type(found) is staticmethod:
        return found.__func__
    if type(found) is classmethod:
        return types.MethodType(found.__func__, value if is_class else type(value))
    if not hasattr(type(found), "__get__") or (not is_class and name in own_attributes(value)):
        return found
    if not callable(found):
        return MISSING
    is_slot = type(stored_attribute(type(value), name)).__name__ in _SLOTS
    return found if is_class or is_slot else types.MethodType(found, value)


def follow(value: Any, attributes: Iterable[str]) -> Any:
    for name in attributes:
        value = attribute(value, name)
    return value


def look_up(dotted: str, *scopes: Mapping[str, Any]) -> Any:
    """Return what a name such as `self.dense` means in the first scope that has its first part."""
    first, *attributes = dotted.split(".")
    return follow(next((scope[first] for scope in scopes if first in scope), MISSING), attributes)


def module_alias(module: str, scope: Mapping[str, Any]) -> str | None:
    wanted = sys.modules.get(module, MISSING)
    return min((name for name, value in scope.items() if value is wanted), key=len, default=None)
