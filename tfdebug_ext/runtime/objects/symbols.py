"""Describes a function, class, module or instance as a `Symbol`, running none of its code."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import numpy as np

from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.source import Frame, Locate
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.callables import Unwrapped, unwrap
from tfdebug_ext.runtime.objects.names import attribute, stored_attribute
from tfdebug_ext.runtime.objects.values import MISSING

_ROUTINES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_LITERALS = (type(None), bool, int, float, str, bytes)


def symbol(value: Any, locate: Locate) -> Symbol | None:
    if value is MISSING:
        return None
    if issubclass(type(value), types.ModuleType):
        return Symbol(value.__name__, "")
    if type(value) is np.ufunc:
        own = vars(np).get(value.__name__) is value
        return Symbol("numpy" if own else "scipy.special", value.__name__)
    named: Any = value.__func__ if type(value) is types.MethodType else value
    is_class = issubclass(type(named), type)
    classes: tuple[str, ...] = ()
    if is_routine(named):
        name = _label(named, "__name__")
    else:
        named = named if is_class else type(named)
        # Our masked layers share `__name__` with Keras's, which is how weight files find them.
        name, classes = named.__qualname__, tuple(base.__name__ for base in named.__mro__)
    module, called = _label(named, "__module__"), callee(value)
    defined, signature = _first_line(called.function, locate), _signature(called)
    return Symbol(module, name.rpartition(".")[2], classes, is_class, defined, signature)


def _label(named: Any, attribute: str) -> str:
    """A decorator that is an object of the user's may have a `__getattr__`, which must not run."""
    is_plain = type(named) in _ROUTINES or issubclass(type(named), type)
    found = getattr(named, attribute, "") if is_plain else stored_attribute(named, attribute)
    return found if type(found) is str else ""


def is_routine(value: Any) -> bool:
    """Is this a function of any kind, a `tf.function` too, and so named for itself?"""
    kind = type(value)
    binds = callable(value) and hasattr(kind, "__get__") and kind is not functools.partial
    return binds or kind in (*_ROUTINES, np.ufunc)


def definition(value: Any, locate: Locate) -> Frame | None:
    """Return the first line of the user's function that a call runs, which is its decorator's."""
    return _first_line(callee(value).function, locate)


def callee(value: Any) -> Unwrapped:
    """Return what a call runs: for a class `__init__`, for an object `call` or `__call__`."""
    outer = unwrap(value)
    found = outer.function
    if type(found) in _ROUTINES or not callable(found):
        return outer
    if issubclass(type(found), type):
        makers = (unwrap(attribute(found, name)).function for name in ("__init__", "__new__"))
        maker = next((f for f in makers if type(f) is types.FunctionType), None)
        return outer._replace(function=maker, positional=outer.positional + 1)
    inner = unwrap(attribute(found, "call" if keras_types.is_layer(found) else "__call__"))
    positional = outer.positional + inner.positional
    return Unwrapped(inner.function, found, positional, inner.keywords | outer.keywords)


def _first_line(function: Any, locate: Locate) -> Frame | None:
    if type(function) is not types.FunctionType:
        return None
    code = function.__code__
    return locate(code.co_filename, code.co_firstlineno, code.co_name)


def _signature(called: Unwrapped) -> inspect.Signature | None:
    """Return the parameters that are left to the caller. `...` stands for any other default."""
    if type(called.function) not in _ROUTINES:
        return None
    bound = functools.partial(called.function, *[None] * called.positional, **called.keywords)
    try:
        parameters = inspect.signature(bound).parameters.values()
    except (TypeError, ValueError):
        return None
    return inspect.Signature(
        [
            p.replace(annotation=p.empty, default=p.default if _is_literal(p.default) else ...)
            for p in parameters
        ]
    )


def _is_literal(default: Any) -> bool:
    if type(default) is tuple:
        return all(map(_is_literal, default))
    return type(default) in _LITERALS or default is inspect.Parameter.empty
