"""Turns an `if` or a conditional expression into `tf.cond`, and any branch into `tf.where`."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tfdebug_ext.analysis import dataflow, effects, flow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import NUMBERS, TENSORS, Value
from tfdebug_ext.refactor import choices, conditions, layout, normalize
from tfdebug_ext.refactor.choices import Arm, Branching, Choice
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_VALUE = "return"
"""Stands among the names of the results for the value of an expression or of a `return`."""
_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.MatMult: "@",
    ast.BitAnd: "&",
    ast.BitOr: "|",
}


def to_cond(patch: Patch, node: Branching) -> None:
    """Has a branch run one arm, by `tf.cond`. An arm of several statements becomes a function."""
    writer = _Cond(patch, node)
    writer.finish(writer.choose(writer.choice, writer.lines))
    patch.caveat("Both arms are traced, and must give tensors of the same type.")


def to_where(patch: Patch, node: Branching, guarded: Collection[str] | None = None) -> None:
    """Has a branch compute all arms, and select among their results with `tf.where`.

    An arm reads the `guarded` ones of its `inputs` through `tf.where(taken, x, stop_gradient(x))`,
    so that its NaN reaches no derivative unless it is taken. None means that they are not known.
    """
    writer = _Where(patch, node)
    writer.guarded = set(guarded or ())
    writer.finish(", ".join(writer.choose(writer.choice, {}, [])))
    patch.caveat("All arms are computed, and results of different shapes would be broadcast.")
    if guarded is None:
        patch.caveat("An arm that gives NaN spoils the gradient even where it is not taken.")


def inputs(program: Program, node: Branching) -> list[str]:
    """Returns the dotted names that the arms of a branch read, with their prefixes."""
    read = filter(scopes.is_read, syntax.walk(choices.read(program, node).code))
    return sorted({name for part in read if (name := syntax.dotted(part))})


class _Writer:
    """What both conversions share: the results, their types, and the place of the new text."""

    def __init__(self, patch: Patch, node: Branching) -> None:
        self.patch, self.program, self.node, self.tf = patch, patch.program, node, patch.tf(node)
        self.choice = choices.read(self.program, node)
        self.lines: list[str] = []
        self.label = f"the branch on line {node.lineno}"
        self.results = [_VALUE]
        if isinstance(node, ast.If) and not any(flow.jumps_out([node])):
            self.results = sorted(dataflow.live_out(self.program, [node]))
        for name in set(self.results) - {_VALUE}:
            if not self.choice.binds(name) and not dataflow.is_bound(self.program, name, node):
                raise Refusal(f"`{name}` gets a value in only some arms of {self.label}")
        for effect in effects.effects(self.program, self.choice.code, "write", "create", "output"):
            if effect.kind != "output" or syntax.contains(self.choice.code, effect.node):
                raise Refusal(f"{effect}, which would happen whichever arm is taken")

    def finish(self, text: str) -> None:
        patch, node = self.patch, self.node
        if not isinstance(node, ast.If):
            if self.lines:
                normalize.before(patch, node, *self.lines)
            patch.replace(node, text)
            return
        if self.results == [_VALUE]:
            text = f"return {text}"
        elif self.results:
            text = f"{', '.join(self.results)} = {text}"
        lines = [*self.lines, text]
        if layout.is_elif(node):
            lines = ["else:", *(f"    {line}" if line else "" for line in lines)]
        patch.replace_statements(choices.region(node), *lines)

    def assignment(self, step: ast.stmt) -> tuple[str, ast.expr] | None:
        """Returns the one name that a statement binds, and the expression on its right."""
        match step:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                return name, value
            case ast.AugAssign(target=ast.Name(id=name), op=op) if type(op) in _OPERATORS:
                return name, step.value
        return None

    def computed(self, step: ast.stmt, value: ast.expr, old: str) -> str:
        """Returns text for what an `assignment` gives its name, whose text was `old`."""
        if isinstance(step, ast.AugAssign):
            return f"{old} {_OPERATORS[type(step.op)]} {self.patch.operand(value)}"
        return self.patch.quote(value)

    def _sources(self, result: str) -> list[ast.expr | ast.arg]:
        """Returns the expressions and targets that give a result its value in some arm."""
        if result == _VALUE:
            return [arm.end for arm in self.choice.arms() if isinstance(arm.end, ast.expr)]
        found = [*scopes.outer_bindings(self.choice.code)]
        if not self.choice.binds(result):
            found += dataflow.reaching(self.program, result, self.node).definitions
        named = (node for node in found if scopes.bound_name(node) == result)
        return [node for node in named if isinstance(node, ast.Name | ast.arg)]

    def values(self, result: str) -> list[Value | None]:
        return [types.value_of(self.program, node) for node in self._sources(result)]

    def typed(self, result: str, text: str, value: ast.expr | None) -> str:
        """Returns the text of an arm's result. A Python number gets the type of the other arms.

        `value` is the expression behind it, or None for what the name held before the branch.
        """
        own: list[ast.AST] = [value] if value else []
        own = own or dataflow.reaching(self.program, result, self.node).definitions
        known = (types.value_of(self.program, n) for n in own if isinstance(n, ast.expr | ast.arg))
        if not any(each and each.kind in NUMBERS for each in known):
            return text
        if (dtype := self._dtype(result)) is None:
            return text
        maker = "convert_to_tensor" if syntax.literal(value) is None else "constant"
        return f"{self.tf}.{maker}({text}, {self._spelled(dtype)})"

    def _dtype(self, result: str) -> str | None:
        program, values = self.program, self.values(result)
        kinds = {value.kind if value else None for value in values}
        dtype = next((v.dtype for v in values if v and v.kind in TENSORS and v.dtype), None)
        if dtype or kinds != {"int"}:
            return dtype or types.float_dtype(program, self.node)
        # Whole numbers in all arms take the type of the tensors that they meet.
        made = [syntax.assigned_value(node) or node for node in self._sources(result)]
        made += [] if isinstance(self.node, ast.If) else [self.node]
        uses = (dataflow.consumers(program, node) for node in made if isinstance(node, ast.expr))
        users = (syntax.parent(use) for found in uses for use in found)
        met = (types.value_of(program, user) for user in users if isinstance(user, ast.BinOp))
        return next((value.dtype for value in met if value and value.kind in TENSORS), None)

    def _spelled(self, dtype: str) -> str:
        """Returns `x.dtype` for a tensor that the branch reads, so as to suit other callers too."""
        own = scopes.bound_names([self.node, *self.choice.code])
        code = [*self.choice.code, self.choice.test]
        outer = set(scopes.free_reads(code))
        for part, value in types.tensors_in(self.program, code):
            name = syntax.dotted(part) or ""
            is_seen = value in types.observed_values(self.program, part)
            is_outer = syntax.first_name(part) in outer
            is_set = name not in own or dataflow.is_bound(self.program, name, self.node)
            if value.dtype == dtype and is_seen and is_outer and is_set:
                return f"{name}.dtype"
        return f"{self.tf}.{dtype}"

    def test(self, choice: Choice) -> str:
        if choice.case is not None:
            return f"{self.tf}.equal({self.patch.quote(choice.test)}, {choice.case})"
        return conditions.as_tensor(self.patch, choice.test)

    def in_python(self, choice: Choice) -> bool:
        return choice is not self.choice and conditions.is_python(self.program, choice.test)

    def nested(self, value: ast.AST) -> Iterator[ast.IfExp]:
        """Yields the outermost conditional expressions on tensors in an expression."""
        if isinstance(value, ast.IfExp) and choices.is_choice(self.program, value):
            yield value
        else:
            for child in ast.iter_child_nodes(value):
                yield from self.nested(child)


class _Cond(_Writer):
    def choose(self, choice: Choice, lines: list[str]) -> str:
        """Returns the expression for a choice, and adds to `lines` the functions that it needs."""
        yes, no = self._arm(choice.yes, "if_true", lines), self._arm(choice.no, "if_false", lines)
        if self.in_python(choice):
            yes, no = (f"{f}()" if f.isidentifier() else f[len("lambda: ") :] for f in (yes, no))
            return f"({self.patch.grouped(yes)} if {self.patch.operand(choice.test)} else {no})"
        return f"{self.tf}.cond({self.test(choice)}, {yes}, {no})"

    def _arm(self, arm: Arm, stem: str, lines: list[str]) -> str:
        """Returns text for a function that runs the arm and gives the results."""
        patch = self.patch
        if symbols.calls_of(self.program, arm.code, "super"):
            raise Refusal(f"`super()` would not work inside a function for an arm of {self.label}")
        for inner in (each for node in arm.code for each in self.nested(node)):
            to_cond(patch, inner)
        only = self.assignment(arm.steps[0]) if len(arm.steps) == 1 and not arm.end else None
        if only and [only[0]] == self.results:
            text = self.computed(arm.steps[0], only[1], only[0])
            is_update = isinstance(arm.steps[0], ast.AugAssign)
            return f"lambda: {text if is_update else self.typed(only[0], text, only[1])}"
        if not arm.steps:
            return f"lambda: {self._end(arm, lines)}"
        body = [*map(patch.lines, arm.steps)]
        end = self._end(arm, body)
        body += [] if end == "None" else [f"return {end}"]
        sure = {t.id for step in arm.steps for t in syntax.targets(step) if isinstance(t, ast.Name)}
        carried = [
            f"{name}={name}"
            for name in sorted(scopes.bound_names(arm.steps))
            if name in dataflow.live_in(arm.steps) or name not in sure
            if dataflow.is_bound(self.program, name, arm.steps[0])
        ]
        name = patch.fresh(stem, self.node)
        lines += [f"def {name}({', '.join(carried)}):"]
        lines += [*(f"    {line}" if line else "" for line in body), ""]
        return name

    def _end(self, arm: Arm, lines: list[str]) -> str:
        if isinstance(arm.end, Choice):
            return self.choose(arm.end, lines)
        if arm.end:
            return self.typed(_VALUE, self.patch.quote(arm.end), arm.end)
        last = {n.id: n for n in syntax.find(arm.steps, ast.Name) if syntax.is_store(n)}
        texts = [self.typed(name, name, last.get(name)) for name in self.results]
        return f"({', '.join(texts)})" if len(texts) > 1 else next(iter(texts), "None")


class _Where(_Writer):
    guarded: set[str]

    def __init__(self, patch: Patch, node: Branching) -> None:
        super().__init__(patch, node)
        statement = syntax.statement_of(node)
        self.inline = isinstance(statement, ast.While) or flow.is_conditional(node)
        """No line can go before it, so what is needed twice is written twice."""
        code = [*self.choice.code, *self.choice.tests[0 if self.inline else 1 :]]
        for effect in effects.effects(self.program, code, "op", "draw"):
            called = symbols.symbol(self.program, getattr(effect.node, "func", None))
            computes = called and ("random" in called.module or "Layer" in called.classes)
            if not computes or not syntax.contains(self.choice.code, effect.node):
                raise Refusal(f"{effect}, which would happen whichever arm is taken")
        kinds = {value.kind for name in self.results for value in self.values(name) if value}
        if not self.results or not kinds.isdisjoint(("list", "dict", "none")):
            raise Refusal(f"{self.label} does not just choose between tensors")
        for function in {syntax.function_of(part) for part in self.choice.code}:
            if function and not syntax.contains(function, node):
                patch.remove(function)

    def _named(self, stem: str, text: str, is_call: bool = False) -> str:
        if self.inline:
            return text if is_call else f"({text})"
        name = self.patch.fresh(stem, self.node)
        self.lines.append(f"{name} = {text}")
        return name

    def choose(self, choice: Choice, names: dict[str, str], taken: list[str]) -> list[str]:
        """Returns an expression for each result.

        `names` has the new text for what has been bound or guarded so far, and `taken` has the
        conditions under which the choice is reached.
        """
        if not choice.case:
            self._rename(choice.test, names)
        if self.in_python(choice):
            count, test = len(self.lines), self.patch.operand(choice.test)
            arms = [self._arm(arm, dict(names), taken, "") for arm in (choice.yes, choice.no)]
            if len(self.lines) > count:
                raise Refusal(f"{self.label} tests both tensors and Python values")
            pairs = zip(*arms, strict=True)
            return [f"({self.patch.grouped(a)} if {test} else {b})" for a, b in pairs]
        test = self.test(choice)
        is_plain = isinstance(choice.test, ast.Name) and choice.case is None
        if (self.guarded or len(self.results) > 1) and not is_plain:
            test = self._named("taken", test)
        yes = self._arm(choice.yes, dict(names), [*taken, test], "if")
        no = self._arm(choice.no, dict(names), [*taken, f"{self.tf}.logical_not({test})"], "else")
        return [f"{self.tf}.where({test}, {a}, {b})" for a, b in zip(yes, no, strict=True)]

    def _arm(self, arm: Arm, names: dict[str, str], taken: list[str], suffix: str) -> list[str]:
        tf, given = self.tf, dict[str, ast.expr]()
        if any(isinstance(n, ast.Call | ast.Div | ast.Pow) for n in syntax.walk(arm.code)):
            read = {syntax.dotted(n) for n in syntax.walk(arm.code) if scopes.is_read(n)}
            for name in sorted(self.guarded & read):
                old = names.get(name, name)
                guard = f"{tf}.where({' & '.join(taken)}, {old}, {tf}.stop_gradient({old}))"
                if name in names or dataflow.is_bound(
                    self.program, name.split(".")[0], arm.code[0]
                ):
                    names[name] = self._named(f"{name}_{suffix}", guard, is_call=True)
        for step in arm.steps:
            if not (bound := self.assignment(step)):
                raise Refusal(f"{syntax.brief(step)} does more than compute one tensor")
            name, value = bound
            self._rename(value, names)
            text = self.computed(step, value, names.get(name, name))
            is_last = step is arm.steps[-1] and not arm.end and name in self.results
            names[name] = text if is_last else self._named(f"{name}_{suffix}", text)
            given[name] = syntax.targets(step)[0] if isinstance(step, ast.AugAssign) else value
            if self.guarded and arm.end and types.is_tensor(self.program, value):
                self.guarded.add(name)
        if isinstance(arm.end, Choice):
            return self.choose(arm.end, names, taken)
        if arm.end:
            self._rename(arm.end, names)
            return [self.typed(_VALUE, self.patch.quote(arm.end), arm.end)]
        return [self.typed(name, names.get(name, name), given.get(name)) for name in self.results]

    def _rename(self, value: ast.expr, names: dict[str, str]) -> None:
        free = set(scopes.free_reads(value))
        for part in syntax.find(value, ast.expr):
            if (name := syntax.dotted(part)) in names and syntax.first_name(part) in free:
                self.patch.replace(part, names[name])
        for inner in () if self.guarded else self.nested(value):
            to_where(self.patch, inner, ())
