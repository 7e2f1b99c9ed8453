"""Has a `tf.function` made once. What it took from the code around it becomes its arguments."""

from __future__ import annotations

import ast
from collections.abc import Collection

from tfdebug_ext.analysis import arguments, calls, effects, scopes, symbols, syntax, types, wrappers
from tfdebug_ext.analysis.syntax import Definition, Nodes
from tfdebug_ext.analysis.wrappers import Wrapper
from tfdebug_ext.model.python import TENSORS
from tfdebug_ext.refactor import move, replace_call, thread, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def hoist(patch: Patch, function: syntax.Function, wrapper: Wrapper, repeating: Nodes) -> None:
    """`repeating` is the code that runs between one making of the function and the next."""
    program = patch.program
    made = function if wrapper.is_decorator else wrapper.node
    varying = move.varying_reads(made)
    for name in varying:
        if name in scopes.free_reads(
            [*getattr(made, "keywords", ()), *getattr(made, "decorator_list", ())]
        ):
            raise Refusal(f"how it is traced depends on `{name.id}`, which is set for each call")
        if (value := types.value_of(program, name)) and value.kind == "array":
            raise Refusal(f"as an argument, the array `{name.id}` would turn into a tensor")
    taken = sorted({name.id for name in varying})
    _require_one_trace_serves(patch, [made, function], taken, repeating)
    if isinstance(made, Definition):
        _definition(patch, made, varying)
    else:
        assert isinstance(made, ast.Call)
        if taken and wrappers.option(program, wrapper, "input_signature"):
            raise Refusal("it has a fixed `input_signature`")
        _wrapping(patch, made, function, taken)


def _require_one_trace_serves(
    patch: Patch, code: list[ast.AST], taken: Collection[str], repeating: Nodes
) -> None:
    """Until now each call was traced afresh, and so saw every change to Python's state."""
    program = patch.program
    for effect in effects.effects(program, code, "draw", "create"):
        raise Refusal(f"{effect}, which would then happen only once")
    tracing.note_fewer_traces(patch, code)
    if change := effects.interference(program, repeating, code, unless=taken):
        raise Refusal(
            f"line {getattr(change, 'lineno', 1)} changes what it reads, "
            "and one trace would not see that"
        )
    reached = [*code, *calls.reachable(program, code)]
    for chain in filter(scopes.is_read, syntax.chains(reached)):
        first, value = syntax.first_name(chain), types.value_of(program, chain)
        home = scopes.variable_of(first).scope if first else None
        if chain is first and (
            chain.id in taken or syntax.contains(reached, home or syntax.root(chain))
        ):
            continue
        owner = types.value_of(program, first)
        of_tensor = owner is not None and owner.kind in TENSORS and chain is not first
        held = symbols.symbol(program, first)
        of_library = (
            held is not None
            and not held.name
            and held.package in (*symbols.GRAPH_PACKAGES, "numpy", "math")
        )
        if value and value.kind != "function" and not of_tensor and not of_library:
            patch.caveat(f"A later change to `{syntax.text(chain)}` no longer reaches it.")


def _wrapping(patch: Patch, call: ast.Call, function: syntax.Function, taken: list[str]) -> None:
    """For `tf.function(f)` as an expression."""
    wrapped = calls.wrapped_by(patch.program, call) or call.args[0]
    on_self = scopes.is_receiver(getattr(wrapped, "value", None))
    if on_self and isinstance(function, Definition) and not function.decorator_list:
        options = ", ".join(syntax.text(k) for k in call.keywords if k.value is not wrapped)
        tracing.add_decorator(
            patch, function, syntax.text(call.func) + (f"({options})" if options else "")
        )
        patch.replace(call, patch.quote(wrapped))
        if calls.callers(patch.program, function).calls[1:]:
            patch.caveat(f"Other calls of `{function.name}` are traced too.")
        return
    stem = f"traced_{(syntax.last_name(wrapped) or 'function').strip('_')}"
    if not taken:
        move.hoist(patch, call, stem)
        return
    own, name = "*args, **kwargs", patch.fresh(stem, call)
    body = f"{patch.operand(wrapped)}({own})"
    if isinstance(wrapped, ast.Lambda) and len(syntax.parameters(wrapped)) == len(
        wrapped.args.args
    ):
        if wrapped.args.defaults:
            raise Refusal("the `lambda` keeps values in its defaults")
        own, body = ", ".join(p.arg for p in wrapped.args.args), patch.quote(wrapped.body)
    given = ", ".join(filter(None, [*taken, own]))
    patch.replace(wrapped, f"lambda {given}: {body}")
    move.to_top(patch, call, f"{name} = {patch.quote(call)}", unless=taken)
    if used := syntax.call_of(call):
        patch.replace(used, f"{name}({', '.join([*taken, *patch.arguments(used)])})")
    else:
        patch.replace(
            call, f"{patch.module('functools', call)}.partial({name}, {', '.join(taken)})"
        )


def _definition(patch: Patch, function: Definition, varying: list[ast.Name]) -> None:
    """For a decorated `def`. One that reads `self` becomes a method."""
    program, outer = patch.program, syntax.function_of(function)
    receiver = next((name.id for name in varying if scopes.is_receiver(name)), None)
    owner = syntax.parent(outer) if outer and receiver else None
    if receiver and (not isinstance(owner, ast.ClassDef) or calls.method(owner, function.name)):
        raise Refusal(f"`{function.name}` cannot become a method")
    rivals = program.bindings(scopes.lookup(function.name, syntax.top_statement(function)))
    if not receiver and any(rival is not function for rival in rivals):
        raise Refusal(f"`{function.name}` means something else at the top of the cell")
    in_body = {name.id for name in varying if syntax.contains(function.body, name)}
    taken = sorted(in_body - {receiver})
    signature = arguments.signature_of(function).parameters
    defaults = {k: p.default for k, p in signature.items() if isinstance(p.default, ast.expr)}
    defaults = {
        k: node for k, node in defaults.items() if any(syntax.contains(node, n) for n in varying)
    }
    for call in thread.call_sites(program, function) if varying else ():
        if syntax.dotted(call.func) != function.name:
            raise Refusal(f"line {call.lineno} calls `{function.name}` by another name")
        if receiver:
            patch.wrap(call.func, f"{receiver}.", "")
        for key, node in defaults.items():
            if not effects.means_the_same(program, node, call):
                raise Refusal(f"the default of `{key}` has another value by line {call.lineno}")
            if arguments.argument(program, call, key) is None:
                replace_call.append_argument(patch, call, f"{key}={syntax.text(node)}")
        for name in taken:
            if scopes.lookup(name, call) != scopes.lookup(name, function):
                raise Refusal(f"`{name}` means something else on line {call.lineno}")
            replace_call.append_argument(patch, call, f"{name}={name}")
    for node in defaults.values():
        patch.replace(node, "None")
    if receiver:
        at = syntax.source_of(function).text.index("(", syntax.span(function)[0]) + 1
        patch.splice(
            function.args, at, at, receiver + (", " if signature or taken else ""), order=-1
        )
    if taken:
        thread.add_parameters(patch, function, *taken)
    if receiver and outer:
        patch.insert_before(outer, patch.lines(function), "")
    else:
        move.to_top(patch, function, patch.lines(function), "", unless={n.id for n in varying})
    patch.remove(function)
