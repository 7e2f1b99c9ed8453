"""Rewrites for a tensor that was meant to be made once: outside any graph, or else in each call."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import calls, dataflow, effects, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import TensorStory
from tfdebug_ext.refactor import move, tracing, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.holders import Store

_MEMOISERS = ("lru_cache", "cache", "cached_property")


def once_outside(program: Program, store: Store, story: TensorStory) -> Fix | None:
    patch, statement, function = Patch(program), store.statement, store.function
    fed = [] if statement is function else dataflow.backward_slice(program, statement)
    # While Keras builds, a weight may stand for its first value, so the graph does not show it.
    if story.depends_on - {"random"} or any(
        variables.is_variable(program, c) for c in syntax.find(fed, ast.Call)
    ):
        return None
    making = [
        s for s in fed if any(symbols.makes_ops(program, c) for c in syntax.find(s, ast.Call))
    ]
    if statement is function:
        run = syntax.body_of(function)
    elif store.guard and syntax.contains(store.guard, statement):
        run = syntax.siblings(statement)
    else:  # Sizes that are read from a shape are plain numbers, and can stay where they are.
        block = syntax.siblings(statement)
        run = block[
            min(block.index(s) for s in (*making, statement) if s in block) : block.index(statement)
            + 1
        ]
    read, is_random = dataflow.live_in(run), "random" in story.depends_on
    keys = scopes.free_names(
        [*syntax.targets(statement), *([store.guard.test] if store.guard else [])]
    )
    per_call = (read & scopes.local_names(function)) - keys - {scopes.receiver(function)}
    if store.purpose == "cache" and statement is not function and per_call and not is_random:
        raise Refusal(f"it is made from `{min(per_call)}`, which the next call may change")
    reads_a_graph = symbols.calls_of(
        program, run, "tf.shape", "tf.size", "tf.ones_like", "tf.zeros_like"
    )
    if reads_a_graph or any(s not in run and scopes.bound_names(s) & read for s in making):
        raise Refusal("it is made from a tensor of the graph")
    move.enclose(patch, run, f"with {patch.tf(statement)}.init_scope():")
    same = "The same tensor, as a value that every graph can use."
    effect = "It is drawn once, and then is the same in every call." if is_random else same
    return patch.fix("Make it once, outside any graph", effect, exact=not is_random)


def in_each_call(program: Program, store: Store, story: TensorStory) -> Fix | None:
    patch, function, guard = Patch(program), store.function, store.guard
    if store.statement is function:
        for decorator in function.decorator_list:
            if (
                name := syntax.last_name(getattr(decorator, "func", decorator))
            ) == "cached_property":
                patch.replace(decorator, "property")
            elif name in _MEMOISERS:
                tracing.remove_decorator(patch, decorator)
    elif store.purpose == "set-up":
        _as_property(patch, store)
    elif guard and calls.runs(program, guard.body + guard.orelse, store.statement):
        for effect in effects.effects(program, guard.body, "create"):
            raise Refusal(f"the `if` on line {guard.lineno} guards more: {effect}")
        move.unguard(patch, guard)
    elif guard and not guard.orelse:
        patch.remove(guard)
    else:
        return None
    is_constant = not story.depends_on
    return patch.fix(
        "Compute it in each call",
        "Each trace makes its own, from the values of that call."
        + (" TensorFlow folds it into a constant." if is_constant else ""),
        exact=is_constant
        and store.statement is function
        and not effects.effects(program, function.body, *effects.IN_PYTHON),
    )


def _as_property(patch: Patch, store: Store) -> None:
    """A value that is derived from weights must follow them as they learn."""
    stores = list(filter(syntax.is_store, store.references))
    values = [v for v in map(syntax.assigned_value, stores) if not syntax.is_none(v)]
    if (
        len(values) != 1
        or not values[0]
        or any(syntax.targets(syntax.statement_of(n)) != [n] for n in stores)
    ):
        raise Refusal(f"more than line {store.statement.lineno} sets `{store.place.name}`")
    for name in move.varying_reads(values[0]):
        if not scopes.is_receiver(name):
            raise Refusal(f"it is made from `{name.id}`, which only `{store.function.name}` knows")
    head = f"def {store.place.name}({scopes.receiver(store.function)}):"
    patch.insert_after(
        store.function, "", "@property", head, f"    return {patch.quote(values[0])}"
    )
    for node in stores:
        patch.remove(syntax.statement_of(node))
