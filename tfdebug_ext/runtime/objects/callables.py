"""Finds the Python function that a callable runs, through decorators, partials and methods."""

from __future__ import annotations

import functools
import types
from typing import Any, NamedTuple

from tfdebug_ext.runtime.objects.values import FUNCTION, own_attributes

MAX_WRAPPERS = 20


class Unwrapped(NamedTuple):
    function: Any
    owner: Any
    """The object that it is a method of, or None."""
    positional: int
    """How many arguments the wrappers pass before the caller's, `self` included."""
    keywords: dict[str, Any]


def unwrap(function: Any) -> Unwrapped:
    """Return the innermost callable. An object that wraps nothing is returned as it is."""
    owner, positional = None, 0
    keywords: dict[str, Any] = {}
    for _ in range(MAX_WRAPPERS):
        kind = type(function)
        if kind is types.MethodType:
            target = function.__self__
            owner = target.target if type(target).__name__ == "TfMethodTarget" else target
            function, positional = function.__func__, positional + 1
        elif kind is functools.partial:
            positional, keywords = positional + len(function.args), function.keywords | keywords
            function = function.func
        elif issubclass(kind, FUNCTION):
            function = function._python_function
        elif issubclass(kind, staticmethod | classmethod):
            function = function.__func__
        elif issubclass(kind, property):
            function = function.fget
        elif not callable(function) or issubclass(kind, type):
            break
        elif "_tf_decorator" in own_attributes(function):
            function = function._tf_decorator.decorated_target
        elif "__wrapped__" in own_attributes(function):
            function = own_attributes(function)["__wrapped__"]
        else:
            break
    return Unwrapped(function, owner, positional, keywords)
