"""Finds the user's `tf.function` or `compile`, and turns XLA off where they switched it on."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax, wrappers
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.wrappers import Wrapper
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.refactor import replace_call, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.goals import program_of

FLAGS = ("jit_compile", "experimental_compile")


def wrapper_at(program: Program, definition: Frame | None) -> Wrapper | None:
    """Returns the `tf.function` around the function that starts on a line."""
    return wrappers.wrapper_of(program, syntax.function_at(definition))


def flag_location(program: Program, definition: Frame | None) -> Location | None:
    wrapper = wrappers.wrapper_of(program, syntax.function_at(definition), compiled=True)
    return syntax.location(wrapper.node) if wrapper else None


def keras_compile(program: Program, function: Function) -> ast.Call | None:
    """Returns the newest `compile` of the model whose `fit` or `predict` ran a function."""

    def model(call: ast.Call) -> ast.expr:
        return getattr(call.func, "value", call)

    made = (call for frame in function.called_from[-1:] for call in syntax.calls_at(frame))
    aliases = (alias for call in made for alias in dataflow.aliases(program, model(call)))
    names = set(filter(None, map(syntax.dotted, aliases)))
    found = [call for call in program.find(ast.Call) if symbols.is_method_call(call, "compile")]
    found = [call for call in found if not symbols.called(program, call, "re.compile")]
    named = [call for call in found if syntax.dotted(model(call)) in names]
    # A model that a function builds has another name there.
    return next(reversed(named or list(filter(syntax.function_of, found))), None)


def is_switched_off(program: Program, function: Function) -> bool:
    """Was the model that ran a function compiled with `jit_compile=False`?"""
    call = keras_compile(program, function)
    given = arguments.argument(program, call, "jit_compile") if call else None
    return given is not None and syntax.literal(dataflow.expression_for(program, given)) is False


def remove_flag(patch: Patch, definition: Frame | None) -> None:
    wrapper = tracing.find_wrapper(patch, syntax.function_at(definition), compiled=True)
    tracing.remove_options(patch, wrapper, *FLAGS)


def switch_off(function: Function, graph: int, name: str, trace: Trace, probe: Probe) -> Fix | None:
    """The last resort: has a compiled graph run without XLA."""
    patch = Patch(program_of(trace, probe))
    if function.definition or probe.definition(graph):
        if function.predicted:
            return None
        remove_flag(patch, probe.definition(graph))
        return patch.fix(
            f"Run `{name}` without XLA",
            "It stays a `tf.function`, and gives plain TensorFlow's results. It may be slower.",
        )
    if function.predicted and not trace.target_facts.keras_compiles:
        return None
    if (call := keras_compile(patch.program, function)) is None:
        raise Refusal("the model's `compile` is not in your code")
    replace_call.set_argument(patch, call, "jit_compile", "False")
    return patch.fix(
        "Let Keras run this model without XLA",
        "The model gives plain TensorFlow's results, and may be slower. Compiling it again keeps "
        "its weights; an optimizer that is made on that line starts afresh.",
    )
