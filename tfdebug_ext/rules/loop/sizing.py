"""The rewrite that gives a growing `TensorArray` a size."""

from __future__ import annotations

import ast

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    Syntax,
    argument,
    dotted,
    find,
    keyword,
    last_name,
    names_in,
    stores,
    syntax_of,
)
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.rules.loop import counting
from tfdebug_ext.rules.loop.counting import Count, LoopNode
from tfdebug_ext.rules.support.common import call_named


def sized_array(made: Frame, write_stack: Stack, element: Shape, probe: Probe) -> Fix | None:
    syntax = syntax_of(made.source)
    creation = call_named(made, probe, "TensorArray")
    if creation is None or not write_stack or write_stack[-1].source != made.source:
        return None
    writes = [c for c in syntax.calls_at(write_stack[-1].line) if last_name(c.func) == "write"]
    loop = _loop_around(syntax, writes[0], creation, write_stack, probe) if writes else None
    count = counting.count_of(syntax, loop, probe) if loop else None
    tf, edits = names.tensorflow(syntax, probe)
    if loop is None or count is None or (limit := count.limit_text(tf)) is None:
        return None
    write = _own_write(syntax, writes, creation)
    _refuse_reads_of_the_whole(syntax, write, count)
    size, written, indexing = _plan(syntax, write, loop, count, limit)
    settings, caveat = {"size": size}, ""
    if not counting.always_runs(syntax, write, count.body) and not keyword(
        creation, "element_shape"
    ):
        # XLA must lay the array out before the branch that may not write to it.
        if element is None or None in element:
            raise CannotEdit("the shape of an entry is not known")
        settings["element_shape"] = str(element)
        caveat = f" Entries must keep the shape {element}." * bool(element)
    edits += indexing + _move_if_early(
        syntax, creation, loop, count, _resize(syntax, creation, settings)
    )
    if written is None:
        effect = "The same results as without XLA: the loop fills every place."
        return Fix(f"Give the array its size, `{size}`", "safe", effect, tuple(edits))
    return Fix(
        f"Give the array room for `{size}`, and trim it to what was written",
        "review",
        "The same values as without XLA. The trimmed length is known only at run time, so inside "
        f"the compiled function index it from the front, with `{written} - 1` for the last entry: "
        "XLA counts a negative index from the end of the untrimmed array." + caveat,
        (*edits, *_trim(syntax, write, loop, written)),
    )


def _array(write: ast.Call) -> str | None:
    return dotted(write.func.value) if isinstance(write.func, ast.Attribute) else None


def _refuse_reads_of_the_whole(syntax: Syntax, write: ast.Call, count: Count) -> None:
    """Inside the loop, a sized array's `size()` and `stack()` would include its empty places."""
    for node in ast.walk(count.body):
        if dotted(node) == _array(write) and isinstance(getattr(node, "ctx", None), ast.Load):
            parent = syntax.parent(node)
            by_entry = parent is not None and last_name(parent) in ("write", "read")
            is_index = parent is not None and syntax.parent(parent) is write.args[0]
            handed_on = isinstance(parent, ast.Tuple | ast.List | ast.Return)
            if not (by_entry or is_index or handed_on):
                raise CannotEdit("the loop reads the array as a whole")


def _own_write(syntax: Syntax, writes: list[ast.Call], creation: ast.Call) -> ast.Call:
    """Of several arrays written on one line, each needs the same size if all share an index."""
    if any(len(write.args) != 2 for write in writes):
        raise CannotEdit("the index is not plain")
    targets = names_in(syntax.statement_of(creation))
    own = [write for write in writes if _array(write) in targets]
    if len(own) != 1 and len({ast.dump(write.args[0]) for write in writes}) != 1:
        raise CannotEdit("which write is this array's is not clear")
    return (own or writes)[0]


def _loop_around(
    syntax: Syntax, write: ast.Call, creation: ast.Call, stack: Stack, probe: Probe
) -> LoopNode | None:
    """The one loop that holds the write and not the array's creation."""
    shared = set(syntax.ancestors(creation))
    loops: list[LoopNode] = [
        node
        for node in syntax.enclosing(write)
        if isinstance(node, ast.For | ast.While) and node not in shared
    ]
    for frame in dict.fromkeys(stack):
        if frame.source == syntax.source:
            call = counting.while_loop_call(syntax, frame.line, probe)
            if call and call not in loops and syntax.scope_of(call) is syntax.scope_of(creation):
                loops.append(call)
    if len(loops) != 1 or syntax.scope_of(loops[0]) is not syntax.scope_of(creation):
        return None
    return loops[0]


def _plan(
    syntax: Syntax, write: ast.Call, loop: LoopNode, count: Count, limit: str
) -> tuple[str, str | None, list[Edit]]:
    """The size; a name for the number written, if that can be less; and edits to the indexing."""
    array, index, statement = _array(write), write.args[0], syntax.statement_of(write)
    every = [c for c in find(syntax.scope_of(loop), ast.Call) if last_name(c.func) == "write"]
    others = [call for call in every if call is not write and _array(call) == array]
    full = count.exact and counting.always_runs(syntax, write, count.body)
    shift = counting.offset(index, count.counter)
    if shift is not None:
        shift += count.step_line is not None and count.step_line < statement.lineno
        # A write before the loop, such as a first state, must lie within what the loop covers.
        first = (count.start or 0) + shift
        for other in others:
            place = counting.integer(syntax, other.args[0], loop) if other.args else None
            if other.lineno >= loop.lineno or place is None or place >= first:
                raise CannotEdit("the array is written elsewhere too")
        if full:
            return counting.plus(limit, shift), None, []
        if others:
            raise CannotEdit("the count would have to include the other writes")
        total = counting.plus(syntax.text(index), 1)
        written, edits = _tally(syntax, write, loop, f"= {total}")
        return counting.plus(limit, shift), written, edits
    if others or count.start != 0:
        raise CannotEdit("the number of writes is not the number of passes")
    if isinstance(index, ast.Call) and dotted(index.func) == f"{array}.size":
        # A sized array reports its capacity, so appending needs a counter.
        if full and count.counter and (count.step_line or statement.lineno) >= statement.lineno:
            return limit, None, [rewrite.replace(syntax, index, count.counter)]
        written, edits = _tally(syntax, write, loop, "+= 1")
        return limit, None if full else written, [*edits, rewrite.replace(syntax, index, written)]
    if isinstance(index, ast.Name) and len(stores(loop, index.id)) == 1:
        step = counting.increment(syntax, syntax.parent(statement) or loop, index.id)
        from_zero = counting.integer(syntax, index, loop) == 0
        if step and step[0] == 1 and step[1] > statement.lineno and from_zero:
            leaves = (n for n in ast.walk(loop) if isinstance(n, ast.Break | ast.Continue))
            if not any(statement.lineno < leave.lineno < step[1] for leave in leaves):
                return limit, None if full else index.id, []
    raise CannotEdit("the index is not a counter")


def _tally(syntax: Syntax, write: ast.Call, loop: LoopNode, update: str) -> tuple[str, list[Edit]]:
    if isinstance(loop, ast.Call):
        raise CannotEdit("`tf.while_loop` would need another loop variable")
    name = names.unused(syntax, f"{(_array(write) or '').rpartition('.')[2]}_written")
    return name, [
        rewrite.insert_before(syntax, loop, [f"{name} = 0"]),
        rewrite.insert_after(syntax, syntax.statement_of(write), [f"{name} {update}"]),
    ]


def _resize(syntax: Syntax, creation: ast.Call, settings: dict[str, str]) -> list[Edit]:
    """The new keywords take the place of `dynamic_size`."""
    edits, added = [], dict(settings)
    if (size := argument(creation, 1, "size")) is not None:
        edits.append(rewrite.replace(syntax, size, added.pop("size")))
    spelled = ", ".join(f"{name}={value}" for name, value in added.items())
    if len(creation.args) > 2:
        edits.append(rewrite.replace(syntax, creation.args[2], "False"))
        for name, value in added.items():
            edits += rewrite.set_keyword(syntax, creation, name, value)
    elif (flag := keyword(creation, "dynamic_size")) is None:
        raise CannotEdit("the arguments are not spelled out")
    elif spelled:
        edits.append(rewrite.replace(syntax, flag, spelled))
    else:
        edits += rewrite.remove_keyword(syntax, creation, "dynamic_size")
    return edits


def _move_if_early(
    syntax: Syntax, creation: ast.Call, loop: LoopNode, count: Count, edits: list[Edit]
) -> list[Edit]:
    """If the size is not yet known where the array is made, make it just before the loop."""
    statement, anchor = syntax.statement_of(creation), syntax.statement_of(loop)
    between = [
        name
        for name in find(syntax.scope_of(loop), ast.Name)
        if statement.lineno <= name.lineno < anchor.lineno
    ]
    if not any(name.id in count.reads and isinstance(name.ctx, ast.Store) for name in between):
        return edits
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    if len(targets) != 1 or not isinstance(targets[0], ast.Name):
        raise CannotEdit("the array is made together with other values")
    if sum(name.id == targets[0].id for name in between) > 1:
        raise CannotEdit("the array is used before its size is known")
    return rewrite.move_before(syntax, statement, anchor, edits)


def _trim(syntax: Syntax, write: ast.Call, loop: LoopNode, written: str) -> list[Edit]:
    if isinstance(loop, ast.Call):
        raise CannotEdit("the count stays inside `tf.while_loop`")
    edits = []
    for name in find(syntax.scope_of(loop), ast.Name):
        if name.id == _array(write) and name.lineno > (loop.end_lineno or loop.lineno):
            method = syntax.parent(name)
            call = syntax.parent(method) if method else None
            if not isinstance(call, ast.Call) or last_name(call.func) not in ("stack", "size"):
                raise CannotEdit("the array is used in a way that cannot be trimmed")
            if last_name(call.func) == "size":
                edits.append(rewrite.replace(syntax, call, written))
                continue
            if isinstance(syntax.parent(call), ast.Subscript):
                raise CannotEdit("indexing the trimmed array might read past what was written")
            edits += rewrite.wrap(syntax, call, "", f"[:{written}]")
    return edits
