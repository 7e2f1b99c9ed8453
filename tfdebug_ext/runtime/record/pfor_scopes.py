"""The user's nearest running frame, and what its names hold."""

from __future__ import annotations

import sys
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs.stacks import GENERATED
from tfdebug_ext.runtime.objects.heap import SCALARS
from tfdebug_ext.runtime.objects.user_owned import codes

MAX_NAMES = 500


def user_frame(locate: Locate) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = frame.f_code.co_filename
        if GENERATED in name or locate(name, frame.f_lineno, ""):
            break
        frame = frame.f_back
    return frame


def is_array(value: Any) -> bool:
    return issubclass(type(value), tf.Tensor | np.ndarray | np.generic)


def snapshot(frame: FrameType, locate: Locate) -> dict[str, Any]:
    """The frame's names, the globals of the user's functions among them, and plain attributes."""
    own, shared = frame.f_locals, frame.f_globals
    found = {} if own is shared else dict(own)
    pending = [(frame.f_code, shared)]
    pending += filter(None, (_code_of(value, locate) for value in found.values()))
    attributes = set()
    while pending and len(found) < MAX_NAMES:
        code, scope = pending.pop()
        for name in (name for inner in codes(code) for name in inner.co_names):
            attributes.add(name)
            if name not in found and name in scope:
                found[name] = scope[name]
                pending += filter(None, [_code_of(scope[name], locate)])
    for name, value in list(found.items()):
        if "." not in name and _is_users_object(value):
            held = object.__getattribute__(value, "__dict__")
            found.update({f"{name}.{key}": held[key] for key in attributes & held.keys()})
        elif type(value) in (list, dict) and len(value) <= MAX_NAMES:
            found[name] = list(value.values() if type(value) is dict else value)
    return found


def changed(before: Any, now: Any) -> bool:
    if type(before) is list and type(now) is list:
        return len(before) != len(now) or any(a is not b for a, b in zip(before, now, strict=True))
    if type(before) in SCALARS and type(now) in SCALARS:
        return bool(before != now)
    return before is not now


def _is_users_object(value: Any) -> bool:
    kind = type(value)
    return kind.__dictoffset__ != 0 and kind.__module__ in ("__main__", "types", "argparse")


def _code_of(value: Any, locate: Locate) -> tuple[CodeType, dict[str, Any]] | None:
    if type(value) is FunctionType and locate(value.__code__.co_filename, 1, ""):
        return value.__code__, value.__globals__
    return None
