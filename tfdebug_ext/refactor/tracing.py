"""Sets how a function is traced: whether it is a `tf.function`, and with which options."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, effects, scopes, syntax, wrappers
from tfdebug_ext.analysis.syntax import Definition, Function, Nodes
from tfdebug_ext.analysis.wrappers import Wrapper
from tfdebug_ext.refactor import layout, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def find_wrapper(patch: Patch, function: Function | None, compiled: bool = False) -> Wrapper:
    """Returns the `tf.function` around a function, or refuses."""
    if (wrapper := wrappers.wrapper_of(patch.program, function, compiled)) is None:
        name = f"`{syntax.name_of(function)}`" if function else "this function"
        raise Refusal(f"the `tf.function` around {name} is not in your code")
    return wrapper


def _own_options(patch: Patch, wrapper: Wrapper) -> ast.Call | None:
    """Returns the call that has the options, after a copy here if other functions share it."""
    options = wrapper.options
    if options is None or syntax.contains(wrapper.node, options):
        return options
    named = next(iter(syntax.assigned_to(options)), None)
    if isinstance(named, ast.Name) and len(patch.program.reads(scopes.variable_of(named))) == 1:
        return options
    return None


def _respell(patch: Patch, wrapper: Wrapper, changes: dict[str, str | None]) -> None:
    """Writes the wrapper out where it is used, as for a bare `@tf.function` or a shared `@jit`."""
    applied = wrapper.node if wrapper.is_decorator else getattr(wrapper.node, "func", wrapper.node)
    old = arguments.arguments(patch.program, wrapper.options) if wrapper.options else None
    if old and not old.complete:
        raise Refusal(f"the options of {syntax.brief(applied)} cannot be seen")
    options = {**{k: patch.quote(v) for k, v in (old.keywords if old else {}).items()}, **changes}
    listed = ", ".join(f"{name}={value}" for name, value in options.items() if value)
    maker = f"{patch.tf(applied)}.function" if old else patch.quote(applied)
    patch.replace(applied, f"{maker}({listed})" if listed else maker)


def set_option(patch: Patch, wrapper: Wrapper, name: str, value: str) -> None:
    if options := _own_options(patch, wrapper):
        replace_call.set_argument(patch, options, name, value)
    else:
        _respell(patch, wrapper, {name: value})


def remove_options(patch: Patch, wrapper: Wrapper, *names: str) -> None:
    options = _own_options(patch, wrapper)
    if options is None:
        _respell(patch, wrapper, dict.fromkeys(names))
    elif not options.args and all(given.arg in names for given in options.keywords):
        patch.replace(options, patch.quote(options.func))
    elif not arguments.arguments(patch.program, options).complete:
        replace_call.set_argument(patch, options, names[0], "None")
    else:
        replace_call.remove_arguments(patch, options, *names)


def add_decorator(
    patch: Patch, function: Definition, text: str, above: ast.expr | None = None
) -> None:
    """Adds a decorator above another, or else as the innermost."""
    at = syntax.line_start(function, (above or function).lineno)
    patch.splice(function, at, at, f"{layout.indentation(function)}@{text}\n", order=1)


def remove_decorator(patch: Patch, decorator: ast.expr) -> None:
    start = syntax.line_start(decorator, decorator.lineno)
    end = layout.line_end(decorator, syntax.last_line(decorator))
    patch.splice(syntax.statement_of(decorator), start, end, "")


def trace(patch: Patch, function: Function | None, options: str = "") -> None:
    """Makes a plain function a `tf.function`, if its Python does nothing but make ops."""
    if not isinstance(function, Definition):
        raise Refusal("the code is not in a function of its own")
    if effect := next(
        iter(effects.effects(patch.program, function.body, "write", "output", "draw", "value")),
        None,
    ):
        raise Refusal(f"`{function.name}` cannot become a `tf.function`: {effect}")
    add_decorator(
        patch, function, f"{patch.tf(function)}.function" + (f"({options})" if options else "")
    )


def untrace(patch: Patch, wrapper: Wrapper) -> None:
    """Has a function run as part of its caller, with no `tf.function` of its own."""
    given = (
        arguments.argument(patch.program, wrapper.node, "func", 0)
        if isinstance(wrapper.node, ast.Call)
        else None
    )
    if wrapper.is_decorator:
        remove_decorator(patch, wrapper.node)
    elif given:
        patch.replace(wrapper.node, patch.operand(given))


def have_converted(patch: Patch, function: Function | None) -> None:
    """Has AutoGraph convert a function that it does not reach today."""
    wrapper = wrappers.wrapper_of(patch.program, function)
    if wrapper and wrappers.option(patch.program, wrapper, "autograph"):
        remove_options(patch, wrapper, "autograph")
        return
    if not isinstance(function, Definition):
        raise Refusal("the code is not in a function of its own")
    for effect in effects.effects(patch.program, function.body, "write"):
        raise Refusal(f"tensors would leak from `{function.name}` as a `tf.function`: {effect}")
    for decorator in function.decorator_list:
        if syntax.last_name(getattr(decorator, "func", decorator)) != "do_not_convert":
            raise Refusal(f"`{function.name}` has the decorator {syntax.brief(decorator)}")
        remove_decorator(patch, decorator)
    add_decorator(patch, function, f"{patch.tf(function)}.function")


def note_fewer_traces(patch: Patch, code: Nodes) -> None:
    """Says what changes when code that was traced many times is traced once."""
    for effect in effects.effects(patch.program, code, "write", "draw", "create", "unknown"):
        patch.caveat(f"Its Python runs only when it is traced, and {effect}.")
    note_new_draws(patch, code)


def note_new_draws(patch: Patch, code: Nodes) -> None:
    if effects.draws_by_ops(patch.program, code):
        patch.caveat("Its random ops draw other numbers than before.")
