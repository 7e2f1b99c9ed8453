"""Reads TensorFlow's exceptions: whose fault, which line, which op, and the gist."""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator

import tensorflow as tf

from tfdebug_ext.model.source import Locate, Stack
from tfdebug_ext.runtime.graphs import stacks
from tfdebug_ext.runtime.graphs.hook_file import WRAPPER_FILE

MAX_MESSAGE = 700
_RAISER = "_tfcheck_raised_in"
_FROM_XLA = re.compile(
    r"tf2xla|XLA_[CG]PU_JIT|XLA compilation|_XlaMustCompile|XLA/TF|Trying to access resource"
)
_SYMBOLIC = re.compile(
    r"SymbolicTensor|symbolic `?(tf\.)?Tensor|is out of scope|KerasTensor cannot be used"
)
_NOISE = re.compile(
    r"\x1b\[[\d;]*m|^Graph execution error:|^Detected at node .*|^Stack trace for op definition.*"
    r"|^The op is created at:.*|^\s*File \".*(\n(?!\s*File \")\s{4,}\S.*)?|\[\[.*\]\]|\[Op:.*?\]"
    r"|tf2xla conversion failed while.*|\{\{(function_)?node .*?\}\}|\[_XlaMustCompile.*?\]",
    re.MULTILINE,
)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _rewraps(outer: BaseException, inner: BaseException) -> bool:
    start = " ".join(str(inner).split())[:60]
    return outer.__cause__ is inner or (bool(start) and start in " ".join(str(outer).split()))


def wrappings(error: BaseException) -> list[BaseException]:
    """An error, and those that AutoGraph, Keras or pfor wrapped to make it, original last."""
    links = [error]
    for inner in list(chain(error))[1:]:
        if not _rewraps(links[-1], inner):
            break
        links.append(inner)
    return links


def leads_to(cause: BaseException, error: BaseException | None) -> bool:
    return error is not None and any(link is cause for link in wrappings(error))


def from_xla(error: BaseException) -> bool:
    return bool(_FROM_XLA.search(str(error)))


def about_a_graph(error: BaseException) -> bool:
    """For an error in eager code: did it touch a graph's tensor, or run a dataset's graph?"""
    if isinstance(error, tf.errors.OpError) and "Op:Iterator" in str(error):
        return not isinstance(error, tf.errors.OutOfRangeError)
    return bool(_SYMBOLIC.search(str(error)))


def _raiser(error: BaseException) -> str:
    """The file of the innermost frame."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    innermost = [name for name in files if name != WRAPPER_FILE][-1:]
    return str(vars(error).get(_RAISER) or "".join(innermost))


def note_raiser(*args: object) -> None:
    """Call before TensorFlow or Keras takes its own frames out of the current traceback."""
    if (error := sys.exception()) is not None:
        vars(error)[_RAISER] = _raiser(error)


def raised_by_tensorflow(error: BaseException) -> bool:
    """False for a mistake in plain Python that merely happened during a trace."""
    original = wrappings(error)[-1]
    if isinstance(original, tf.errors.OpError) or about_a_graph(original):
        return True
    parts = _raiser(original).split(os.sep)
    # AutoGraph stands in for calls and builtins, so their ordinary errors surface inside it.
    relayed = "autograph" in parts and parts[-1] in ("api.py", "py_builtins.py", "variables.py")
    return not relayed and not {"tensorflow", "keras", "tf_keras", "optree"}.isdisjoint(parts)


def about_tensorflow(error: BaseException) -> bool:
    """Did TensorFlow or Keras raise it, or Python over one of their tensors or variables?"""
    is_named = re.search(r"(EagerTensor|Variable)' object", str(error))
    return isinstance(error, Exception) and bool(is_named or raised_by_tensorflow(error))


def gist(error: BaseException | str) -> str:
    original = error if isinstance(error, str) else wrappings(error)[-1]
    text = original.message if isinstance(original, tf.errors.OpError) else str(original)
    # A Python callback's error is followed by its traceback, and then by itself once more.
    text = text.partition("\nTraceback (most recent call last)")[0] or text
    text = " ".join(_NOISE.sub("", text).split())
    return text if len(text) <= MAX_MESSAGE else text[:MAX_MESSAGE] + " ..."


def _without_managers(error: BaseException) -> list[traceback.FrameSummary]:
    """A `contextmanager` that is handed the error adds its `yield` at the traceback's start."""
    steps = list(traceback.walk_tb(error.__traceback__))
    if steps and steps[0][0].f_code.co_flags & inspect.CO_GENERATOR:
        steps = steps[1:]
    return list(traceback.StackSummary.extract(iter(steps), lookup_lines=False))


def stack_of(error: BaseException, locate: Locate) -> Stack:
    """The user's frames that the error passed through."""
    best: Stack = ()
    for link in wrappings(error):
        raw = _without_managers(link)
        found = stacks.user_stack(raw, locate)
        if metadata := getattr(link, "ag_error_metadata", None):
            inner = (
                locate(f.filename, f.lineno, f.function_name or "<lambda>")
                for f in metadata.translated_stack
            )
            converted = [frame for frame in inner if frame][::-1]
            found = (*(frame for frame in found if frame not in converted), *converted)
        if not set(found) <= set(best):
            best = (*(frame for frame in best if frame not in found), *found)
    return best
