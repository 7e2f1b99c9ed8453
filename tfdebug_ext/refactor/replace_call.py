"""Sets, removes and adds a call's arguments, and replaces a call from a template."""

from __future__ import annotations

import ast
import re
import string
from collections import Counter
from collections.abc import Mapping

from tfdebug_ext.analysis import arguments, effects, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.refactor import layout, normalize
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def bind(
    program: Program, call: ast.Call, required: str, optional: str = ""
) -> dict[str, ast.expr]:
    """Returns a call's arguments by parameter, and refuses any that is not among these names.

    The names are the callee's own. If its signature is not known, they are taken to be in order.
    """
    given, wanted = arguments.arguments(program, call), [*required.split(), *optional.split()]
    names = arguments.positional_names(program, call)
    names = names if set(required.split()) <= set(names) and names else wanted
    bound = {**dict(zip(names, given.positional, strict=False)), **given.keywords}
    called = syntax.brief(call.func)
    if not given.complete or len(given.positional) > len(names):
        raise Refusal(f"not all the arguments of {called} can be seen")
    if extra := [n for n in bound if n not in (*wanted, "name") and not syntax.is_none(bound[n])]:
        raise Refusal(f"{called} is given `{extra[0]}`, which the replacement does not take")
    if missing := [name for name in required.split() if name not in bound]:
        raise Refusal(f"{called} is not given `{missing[0]}`, which the replacement needs")
    if not all(
        syntax.contains(call, v) or effects.means_the_same(program, v, call) for v in bound.values()
    ):
        raise Refusal(f"the arguments of {called} are put together elsewhere")
    return {
        name: value
        for name, value in bound.items()
        if name in wanted and not (syntax.is_none(value) and name not in required.split())
    }


def fill(patch: Patch, at: ast.expr, template: str, **operands: ast.expr | str | int) -> str:
    """Returns a template with its operands filled in, each evaluated once and in the old order.

    `{tf}` is TensorFlow. For example: `fill(patch, node, "{tf}.gather({x}, {i})", x=a, i=b)`.
    """
    fields = Counter(field for _, field, _, _ in string.Formatter().parse(template) if field)
    nodes = {name: node for name, node in operands.items() if isinstance(node, ast.expr)}
    impure = [name for name, node in nodes.items() if not effects.is_pure(patch.program, node)]
    named = {
        name: normalize.once(patch, nodes[name], name)
        for name in sorted(nodes, key=lambda name: syntax.span(nodes[name]))
        if fields[name] > 1 or (name in impure and len(impure) > 1)
    }

    def spell(field: re.Match[str]) -> str:
        name = field[1]
        if name not in nodes:
            return patch.tf(at) if name == "tf" else str(operands[name])
        opens = (
            template[: field.start()].rstrip().endswith(("(", "[", ",", "=")) or not field.start()
        )
        closes = template[field.end() :][:1] in ("", ")", "]", ",")
        if name in named and named[name].isidentifier():
            return named[name]
        return patch.quote(nodes[name]) if opens and closes else patch.operand(nodes[name])

    return re.sub(r"\{(\w+)\}", spell, template)


def substitute(
    patch: Patch, node: ast.expr, template: str, **operands: ast.expr | str | int
) -> None:
    """Replaces an expression by a template. See `fill`."""
    patch.replace(node, fill(patch, node, template, **operands))


def set_argument(
    patch: Patch, call: ast.Call, name: str, value: str, position: int | None = None
) -> None:
    """Has a call pass `value` for a parameter, however it passes that parameter now."""
    given = arguments.argument(patch.program, call, name, position)
    spread = [keyword for keyword in call.keywords if keyword.arg is None]
    if given and (syntax.contains(call, given) or _serves_only(patch.program, given, call)):
        patch.replace(given, value)
    elif given and given in arguments.arguments(patch.program, call).positional:
        raise Refusal(
            f"`{name}` is passed to {syntax.brief(call.func)} in a tuple that other code uses"
        )
    elif spread and (given or not arguments.arguments(patch.program, call).complete):
        if len(spread) > 1:
            raise Refusal(f"{syntax.brief(call.func)} takes its options from several dicts")
        patch.wrap(spread[0].value, "{**", f', "{name}": {value}}}')
    else:
        append_argument(patch, call, f"{name}={value}")


def exchange_argument(patch: Patch, call: ast.Call, old: str, new: Mapping[str, str]) -> None:
    """Sets some arguments, and removes another. Those that are added take its place."""
    given = {name for name in new if arguments.argument(patch.program, call, name)}
    doomed = syntax.keyword(call, old)
    added = ", ".join(f"{name}={value}" for name, value in new.items() if name not in given)
    if doomed and added:
        patch.replace(doomed, added)
    else:
        remove_arguments(patch, call, old)
    for name in new:
        if name in given or not doomed:
            set_argument(patch, call, name, new[name])


def _serves_only(program: Program, given: ast.expr, call: ast.Call) -> bool:
    """Is the argument written in a tuple or a dict of options that nothing but this call reads?"""
    holder = syntax.parent(given)
    holder = syntax.parent(holder) if isinstance(holder, ast.keyword) else holder
    named = syntax.assigned_to(holder) if isinstance(holder, ast.expr) else []
    if isinstance(holder, ast.Call) and syntax.dotted(holder.func) != "dict":
        return False
    if len(named) != 1 or not isinstance(named[0], ast.Name):
        return False
    return all(syntax.contains(call, read) for read in program.reads(scopes.variable_of(named[0])))


def _listed(call: ast.Call) -> list[syntax.Placed]:
    given: list[syntax.Placed] = [*call.args, *call.keywords]
    return sorted(given, key=syntax.span)


def _code_between(node: ast.AST, start: int, end: int) -> str:
    """Returns the text between two nodes with its comments blanked. It can hold no string."""
    return re.sub(r"#[^\r\n]*", lambda m: " " * len(m[0]), syntax.source_of(node).text[start:end])


def append_argument(patch: Patch, call: ast.Call, text: str) -> None:
    """Adds an argument after the last one, on a line of its own if each has one."""
    given, close = _listed(call), syntax.span(call)[1] - 1
    if not given:
        patch.splice(call, close, close, f", {text}" if patch.is_edited(call) else text)
        return
    start, end = syntax.span(given[-1])
    if end > close:  # A generator shares its parentheses with the call.
        patch.wrap(given[-1], "(", f", {text})")
        return
    tail = _code_between(call, end, close).rstrip()
    at, close_line = end + len(tail), syntax.line_start(call, syntax.last_line(call))
    before = syntax.source_of(call).text[syntax.line_start(call, given[-1].lineno) : start]
    if not tail.endswith(","):
        patch.splice(call, at, at, f", {text}")
    elif before.strip() or close_line < at:
        patch.splice(call, at, at, f" {text},")
    else:
        patch.splice(call, close_line, close_line, f"{before}{text},\n")


def remove_arguments(patch: Patch, call: ast.Call, *names: str) -> None:
    """Has a call leave these parameters at their defaults."""
    program = patch.program
    doomed: list[ast.keyword] = []
    for name in names:
        given = arguments.argument(program, call, name)
        outer = syntax.parent(given) if given else None
        if given is None:
            continue
        if isinstance(outer, ast.keyword) and syntax.parent(outer) is call:
            doomed.append(outer)
        elif isinstance(outer, ast.keyword) and _serves_only(program, given, call):
            holder = syntax.parent(outer)
            assert isinstance(holder, ast.Call)
            _remove(patch, holder, [outer])
        else:
            known = arguments.signature(program, call)
            default = known.parameters[name].default if known and name in known.parameters else ...
            if not isinstance(default, bool | int | float | str | None):
                raise Refusal(
                    f"`{name}` is not written out in the call of {syntax.brief(call.func)}"
                )
            set_argument(patch, call, name, repr(default))
    _remove(patch, call, doomed)


def _remove(patch: Patch, call: ast.Call, doomed: list[ast.keyword]) -> None:
    """Each goes with the comma after it, or, if no argument stays after it, the one before it."""
    given, text = _listed(call), layout.working_text(syntax.root(call))
    for keyword in doomed:
        index, (start, end) = given.index(keyword), syntax.span(keyword)
        comma = re.match(r"\s*,", _code_between(call, end, syntax.span(call)[1]))
        line_start = syntax.line_start(call, keyword.lineno)
        rest = text[
            end + (comma.end() if comma else 0) : layout.line_end(call, syntax.last_line(keyword))
        ]
        is_alone = not text[line_start:start].strip() and not rest.strip()
        if comma and is_alone and "\n" not in comma[0]:
            start, end = line_start, layout.line_end(call, syntax.last_line(keyword))
        elif comma and (
            any(later not in doomed for later in given[index + 1 :])
            or all(g in doomed for g in given)
        ):
            end += comma.end() + (len(rest) - len(rest.lstrip(" ")))
        elif not all(g in doomed for g in given):
            previous = syntax.span(given[index - 1])[1]
            start = previous + _code_between(call, previous, start).rindex(",")
        patch.splice(call, start, end, "")
