"""Rewrites for a tensor that was meant to outlast the call: as state, or as a note for others."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import calls, places, scopes, symbols, syntax, types, wrappers
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe, TensorStory
from tfdebug_ext.model.python import NUMBERS, TENSORS, TracedCode
from tfdebug_ext.refactor import move, tracing, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.holders import Store


def in_a_variable(
    program: Program, store: Store, story: TensorStory, body: TracedCode | None
) -> Fix:
    patch, found, value, name = Patch(program), store.references, story.value, store.place.name
    traced = body.definitions if body else frozenset()
    targets, is_note = syntax.targets(store.statement), store.purpose == "note"
    if not found or not value or not value.dtype:
        raise Refusal(f"line {store.statement.lineno} does not simply assign the tensor")
    if entry := next((target for target in targets if isinstance(target, ast.Subscript)), None):
        name = _entries(patch, store, syntax.literal(entry.slice), value.dtype)
    elif is_note and body and body.mapped:
        raise Refusal("a pipeline runs ahead of the code that reads the value")
    elif any(places.is_write(n) and not syntax.is_store(n) for n in found) or _holds_more(
        program, store
    ):
        raise Refusal(f"`{name}` holds more than one tensor")
    elif (
        is_note
        and "variable" in story.depends_on
        and any(places.is_within(n, traced) for n in store.reads)
    ):
        raise Refusal(f"the traced code reads `{name}`, and no gradient passes through a variable")
    else:
        first, unset = _declare(patch, store, story)
        was_one = first is not None and variables.is_variable(program, syntax.assigned_value(first))
        kept = [node for node in found if node is not unset]
        variables.adapt(patch, kept, first, traced, "" if was_one else ".read_value()")
    effect = (
        "Each call assigns to it, so it holds a value that lasts. No gradient flows through it."
    )
    return patch.fix(f"Keep `{name}` in a variable", effect)


def _holds_more(program: Program, store: Store) -> bool:
    own = (node for node in store.references if syntax.statement_of(node) is store.statement)
    return any(
        isinstance(value, ast.List | ast.Tuple | ast.Dict | ast.Lambda)
        or symbols.called(program, value, "functools.partial")
        for value in map(syntax.assigned_value, own)
    )


def _declare(
    patch: Patch, store: Store, story: TensorStory
) -> tuple[ast.expr | None, ast.expr | None]:
    """Has the variable made. Returns the node after which it exists, and a store to leave alone."""
    program, place, is_note = patch.program, store.place, store.purpose == "note"
    stores = list(filter(syntax.is_store, store.references))
    first = places.first_store(program, place, stores, story.made[0] if story.made else None)
    lazy = next(
        (n for n in stores if syntax.function_of(n) and not places.in_set_up(n) and _if_unset(n)),
        None,
    )
    starts_unset = first is None or syntax.is_none(syntax.assigned_value(first))
    if starts_unset and not lazy and (guard := _fills_it(program, store)):
        raise Refusal(
            f"line {guard.lineno} asks whether `{place.name}` is set, and a variable always is"
        )
    if declared := lazy or first:
        _from(patch, syntax.assigned_value(declared), story, is_note and not lazy)
        return declared, first if lazy else None
    own = any(
        scopes.is_receiver(getattr(t, "value", None)) for t in syntax.targets(store.statement)
    )
    if own and is_note and (owner := syntax.class_of(store.statement)):
        set_up = filter(None, (calls.method(owner, name) for name in places.SET_UP))
        if store.function in calls.reachable(program, set_up):
            raise Refusal(
                f"line {store.statement.lineno} also runs before there would be a variable"
            )
        move.to_init(patch, owner, f"self.{place.name} = {_open_variable(patch, owner, story)}")
        return None, None
    # The holder may be a namespace or a dataclass that a cell makes once.
    made = list(filter(syntax.is_store, places.references(program, places.root(place))))
    call = (
        syntax.assigned_value(made[0])
        if len(made) == 1 and not syntax.function_of(made[0])
        else None
    )
    if own or place.text.partition(".")[2] != place.name or not isinstance(call, ast.Call):
        raise Refusal(f"the line that gives `{place.text}` its first value is not in sight")
    for node in stores:
        if not syntax.function_of(node) and not places.is_update(program, node):
            _from(patch, syntax.assigned_value(node), story, is_note)
            return node, None
    if given := syntax.keyword(call, place.name):
        _from(patch, given.value, story, is_note)
    else:
        text = (
            _open_variable(patch, call, story)
            if is_note
            else _filled(patch, call, place.text, story)
        )
        patch.insert_after(syntax.statement_of(call), f"{place.text} = {text}")
    return made[0], None


def _fills_it(program: Program, store: Store) -> ast.If | None:
    """Returns an `if` that compares the place with `None` to decide whether the store runs."""
    for read in store.reads:
        guard = syntax.statement_of(read)
        if isinstance(guard, ast.If) and syntax.is_compared_with_none(read):
            returns = isinstance(guard.body[-1], ast.Return)
            decided = syntax.siblings(guard) if returns else [guard]
            if calls.runs(program, decided, store.statement):
                return guard
    return None


def _if_unset(store: ast.expr) -> bool:
    guard = syntax.parent(statement := syntax.statement_of(store))
    asks = isinstance(guard, ast.If) and ast.unparse(guard.test) == f"{ast.unparse(store)} is None"
    return asks and isinstance(guard, ast.If) and statement in guard.body and not guard.orelse


def _from(patch: Patch, first: ast.expr | None, story: TensorStory, any_shape: bool) -> None:
    """Makes a variable of a first value, with the dtype and the shape of the tensor to come."""
    assert story.value
    held, is_scalar = types.value_of(patch.program, first), story.value.shape == ()
    is_number = held is not None and held.kind in NUMBERS
    if first and any_shape and (syntax.is_none(first) or (is_number and not is_scalar)):
        patch.replace(first, _open_variable(patch, first, story))
    elif first and is_number and not is_scalar:
        patch.replace(first, _filled(patch, first, patch.quote(first), story))
    else:
        variables.declare(
            patch, first, story.value.dtype if held and held.kind not in TENSORS else None
        )


def _filled(patch: Patch, at: ast.AST, number: str, story: TensorStory) -> str:
    if not story.value or story.value.shape is None or None in story.value.shape:
        raise Refusal("the shape of the state is not known")
    tf, shape = patch.tf(at), list(story.value.shape)
    return variables.spelled(
        patch, at, f"{tf}.constant({number}, {tf}.{story.value.dtype}, {shape})"
    )


def _open_variable(patch: Patch, at: ast.AST, story: TensorStory) -> str:
    """Layers that read it need its rank and its last size."""
    assert story.value
    tf, shape = patch.tf(at), story.value.shape
    kept = [*[None] * (len(shape) - 1), shape[-1] if story.captures else None] if shape else []
    declared = f"{tf}.TensorShape(None)" if shape is None else str(kept) if kept else ""
    zeros = f"{tf}.zeros({[size or 0 for size in kept]}, {tf}.{story.value.dtype})"
    return variables.spelled(patch, at, zeros, shape=declared)


def _entries(patch: Patch, store: Store, key: object, dtype: str) -> str:
    """For state in a list or dict that is made in one place. Returns a name for it."""
    made = [syntax.assigned_value(node) for node in store.references if syntax.is_store(node)]
    values: list[ast.expr] = []
    match made:
        case [ast.Dict(keys, entries)]:
            values = [
                v for k, v in zip(keys, entries, strict=True) if key in (None, syntax.literal(k))
            ]
        case [ast.List(values)]:
            key = None
        case [ast.ListComp(item) | ast.DictComp(_, item)]:
            key, values = None, [item]
    if store.purpose != "state" or not values:
        raise Refusal(f"the first values of `{store.place.name}` are not in sight")
    for value in values:
        variables.declare(patch, value, None if syntax.literal(value) is None else dtype)
    for entry in map(syntax.parent, store.references):
        if (
            isinstance(entry, ast.Subscript)
            and syntax.is_store(entry)
            and key in (None, syntax.literal(entry.slice))
        ):
            variables.assign(patch, entry)
    return str(key or store.place.name)


def in_the_callers_graph(program: Program, story: TensorStory, probe: Probe) -> Fix | None:
    """For a nested `tf.function` whose tensor the function around it reads."""
    if not story.node or [role for role, _ in story.blocks[:1]] != ["call"]:
        return None
    return without_its_own_graph(program, syntax.function_at(probe.definition(story.node.graph)))


def without_its_own_graph(program: Program, function: syntax.Function | None) -> Fix | None:
    wrapper = wrappers.wrapper_of(program, function)
    if wrapper is None or (wrapper.options and wrapper.options.keywords):
        return None
    tracing.untrace(patch := Patch(program), wrapper)
    effect = "Its ops join the graph that calls it. Called from eager code, it runs eagerly."
    return patch.fix("Trace it as part of its caller", effect)
