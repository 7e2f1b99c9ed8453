"""The usual cures for an op that gives a NaN or an infinity. Each changes some results."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence

from tfdebug_ext.analysis import arguments, arithmetic, dataflow, effects, symbols, syntax
from tfdebug_ext.analysis.arithmetic import Operation
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_NOUNS = {"sqrt": "root", "rsqrt": "root", "log": "logarithm", "pow": "power"}


def floor_for(dtype: str) -> str:
    """Returns a positive number whose reciprocal, and that one's square, the dtype can hold."""
    return "1e-4" if dtype == "float16" else "1e-12"


def _wrap(patch: Patch, found: Operation, operand: ast.expr, before: str, after: str) -> None:
    if isinstance(found.node, ast.AugAssign) and operand is found.node.target:
        raise Refusal(f"line {operand.lineno} changes {syntax.brief(operand)} in place")
    patch.wrap(operand, before.format(tf=patch.tf(operand)), after)


def _expression(found: Operation) -> ast.expr:
    if isinstance(found.node, ast.AugAssign):
        raise Refusal(f"line {found.node.lineno} changes its operand in place")
    return found.node


def keep_positive(program: Program, sites: Sequence[Operation], dtype: str) -> Fix:
    patch, floor = Patch(program), floor_for(dtype)
    for site in sites:
        _wrap(patch, site, site.operands[0], "{tf}.maximum(", f", {floor})")
    return patch.fix(
        f"Keep the {_NOUNS[sites[0].name]}'s argument above zero",
        f"An argument below {floor} counts as {floor}, and gets no gradient. Others are as before. "
        "If it should never be that low, mend what computes it instead.",
    )


def keep_inside(program: Program, site: Operation, dtype: str) -> Fix:
    patch, margin = Patch(program), "1e-3" if dtype == "float16" else "1e-6"
    if site.name == "log1p":
        _wrap(patch, site, site.operands[0], "{tf}.maximum(", f", -1.0 + {margin})")
    else:
        limits = f", -1.0 + {margin}, 1.0 - {margin})"
        _wrap(patch, site, site.operands[0], "{tf}.clip_by_value(", limits)
    return patch.fix(
        f"Keep the argument of `{site.name}` inside its domain",
        f"An argument within {margin} of the edge, or beyond it, is moved inside and gets no "
        "gradient.",
    )


def guard_root_inside(program: Program, site: Operation, dtype: str) -> Fix:
    """For a norm or a standard deviation, which take a root of their own."""
    patch, call = Patch(program), site.node
    assert isinstance(call, ast.Call)
    order = arguments.argument(program, call, "ord")
    if order is not None and syntax.literal(order) not in (2, "euclidean"):
        raise Refusal("it is not the Euclidean norm")
    given = {name: arguments.argument(program, call, name) for name in ("axis", "keepdims")}
    options = "".join(f", {name}={patch.quote(value)}" for name, value in given.items() if value)
    inner = "reduce_sum({tf}.square({x})" if site.name == "norm" else "math.reduce_variance({x}"
    template = f"{{tf}}.sqrt({{tf}}.maximum({{tf}}.{inner}{options}), {floor_for(dtype)}))"
    replace_call.substitute(patch, call, template, x=site.operands[0])
    return patch.fix(
        "Keep the root inside it above zero",
        f"A result below {math.sqrt(float(floor_for(dtype))):.0e} is raised to that, and gets no "
        "gradient. Others are as before.",
    )


def guard_division(program: Program, site: Operation, is_zero_by_zero: bool, dtype: str) -> Fix:
    patch, (above, below) = Patch(program), site.operands
    if not is_zero_by_zero:
        floor = "1e-4" if dtype == "float16" else "1e-7"
        _wrap(patch, site, below, "{tf}.maximum(", f", {floor})")
        return patch.fix(
            "Keep the divisor above zero",
            f"A divisor below {floor} counts as {floor}. It is never negative in this call; if it "
            "can be, this changes its sign.",
        )
    if isinstance(node := site.node, ast.AugAssign):
        name = ast.unparse(above)
        divided = f"{patch.tf(node)}.math.divide_no_nan({name}, {patch.quote(below)})"
        patch.replace(node, f"{name} = {divided}")
    else:
        replace_call.substitute(patch, node, "{tf}.math.divide_no_nan({a}, {b})", a=above, b=below)
    return patch.fix(
        "Let a division by zero give zero",
        "Where the divisor is 0, the result and its gradient are 0. Others are as before.",
    )


def double_where(program: Program, site: Operation) -> Fix | None:
    """For an op in an arm of a `where`, whose gradient spoils the other arm's."""
    operand = site.operands[-1 if site.name == "divide" else 0]
    later = _users(program, site, depth=5)
    if (found := next((each for each in later if each.name == "where"), None)) is None:
        return None
    patch, (test, taken, _) = Patch(program), found.operands
    between = [site, *later[: later.index(found)]]
    is_first = any(dataflow.expression_for(program, taken) is each.node for each in between)
    _again(program, test, operand)
    condition, tf = ast.unparse(test), patch.tf(operand)
    harmless = "1.0" if site.name in (*_NOUNS, "divide") else "0.0"
    if is_first:
        patch.wrap(operand, f"{tf}.where({condition}, ", f", {harmless})")
    else:
        patch.wrap(operand, f"{tf}.where({condition}, {harmless}, ", ")")
    return patch.fix(
        "Give the arm that is not taken a harmless argument",
        f"`where` computes both arms, and their gradients. The unused elements become {harmless} "
        "first. The values that it picks are as before.",
    )


def stable_form(program: Program, sites: Sequence[Operation]) -> Fix | None:
    """For a logarithm or an `exp` that is part of what a library function does safely."""
    patch, used = Patch(program), []
    for site in sites:
        for outer in (site,) if site.name != "exp" else _users(program, site, depth=3):
            if (form := _form(program, outer)) and not patch.is_edited(outer.node):
                template, operands = form
                node = _expression(outer)
                quoted = {
                    name: part if syntax.contains(node, part) else _again(program, part, node)
                    for name, part in operands.items()
                }
                replace_call.substitute(patch, node, template, **quoted)
                used.append(template.partition("(")[0].rpartition(".")[2])
                break
    if not used:
        return None
    return patch.fix(
        f"Use the stable `{used[0]}`",
        "It is the same function, computed so that it neither overflows nor rounds to 0 on the "
        "way. Results differ by rounding, and where they were not finite.",
    )


def _again(program: Program, part: ast.expr, at: ast.expr) -> str:
    """Returns the text of an expression from an earlier line, for use at a later one."""
    if not effects.means_the_same(program, part, at):
        raise Refusal(f"{syntax.brief(part)} has changed by line {at.lineno}")
    text = ast.unparse(part)
    return (
        text
        if isinstance(part, ast.Name | ast.Attribute | ast.Call | ast.Constant)
        else f"({text})"
    )


def _users(program: Program, site: Operation, depth: int) -> list[Operation]:
    """Returns the operations that take a result, and those that take theirs."""
    found = []
    for use in dataflow.consumers(program, site.node) if isinstance(site.node, ast.expr) else ():
        outer = arguments.receiving_call(use) or syntax.parent(use)
        if outer and (user := arithmetic.operation(program, outer)):
            found += [user, *(_users(program, user, depth - 1) if depth > 1 else ())]
    return found


def _one_plus_exp(program: Program, node: ast.expr) -> ast.expr | None:
    added = arithmetic.defined_as(program, node, "add")
    for one, other in (added.operands, added.operands[::-1]) if added else ():
        if arithmetic.is_one(one) and (power := arithmetic.defined_as(program, other, "exp")):
            return power.operands[0]
    return None


def _form(program: Program, found: Operation) -> tuple[str, dict[str, ast.expr]] | None:
    first = found.operands[0]
    if found.name == "divide" and arithmetic.is_one(first):
        x = _one_plus_exp(program, found.operands[1])
        if x and (negated := arithmetic.operation(program, x)) and negated.name == "negative":
            return "{tf}.sigmoid({x})", {"x": negated.operands[0]}
        return ("{tf}.sigmoid(-{x})", {"x": x}) if x else None
    if found.name == "log1p" and (power := arithmetic.defined_as(program, first, "exp")):
        return "{tf}.math.softplus({x})", {"x": power.operands[0]}
    if found.name != "log":
        return None
    if x := _one_plus_exp(program, first):
        return "{tf}.math.softplus({x})", {"x": x}
    inner = arithmetic.defined_as(program, first, "sigmoid", "softmax", "subtract", "sum")
    if inner is None:
        return None
    x = inner.operands[-1]
    if inner.name == "sigmoid":
        return "{tf}.math.log_sigmoid({x})", {"x": x}
    if inner.name == "softmax":
        return _with_options(program, "{tf}.nn.log_softmax({x}", x, inner, "axis")
    if inner.name == "sum" and (power := arithmetic.defined_as(program, x, "exp")):
        start = "{tf}.reduce_logsumexp({x}"
        return _with_options(program, start, power.operands[0], inner, "axis", "keepdims")
    squashed = arithmetic.defined_as(program, x, "sigmoid")
    if inner.name == "subtract" and squashed and arithmetic.is_one(inner.operands[0]):
        return "{tf}.math.log_sigmoid(-{x})", {"x": squashed.operands[0]}
    return None


def _with_options(
    program: Program, start: str, x: ast.expr, like: Operation, *names: str
) -> tuple[str, dict[str, ast.expr]]:
    assert isinstance(like.node, ast.Call)
    given = {n: value for n in names if (value := arguments.argument(program, like.node, n))}
    return start + "".join(f", {name}={{{name}}}" for name in given) + ")", {"x": x, **given}


def subtract_maximum(program: Program, site: Operation) -> Fix | None:
    """For an `exp` whose every use is a ratio to its own sum."""
    node = _expression(site)
    statement = syntax.statement_of(node)
    later = syntax.siblings(statement)
    twins = [
        each
        for s in later
        for each in arithmetic.operations(program, s, "exp")
        if each.node is node
        or (syntax.same(each.node, node) and effects.means_the_same(program, node, each.node))
    ]
    uses = [use for each in twins for use in dataflow.consumers(program, _expression(each))]
    sums = [u for each in twins for u in _users(program, each, 1) if u.name == "sum"]
    ratios = [u for each in sums for u in _users(program, each, 1) if u.name == "divide"]
    if len(sums) != 1 or len(ratios) != 1 or len(uses) != 2:
        return None
    above = ratios[0].operands[0]
    if not any(
        syntax.contains(dataflow.expression_for(program, above), u) or u is above for u in uses
    ):
        return None
    assert isinstance(sums[0].node, ast.Call)
    axis, patch = arguments.argument(program, sums[0].node, "axis"), Patch(program)
    along = f", axis={_again(program, axis, node)}, keepdims=True" if axis else ""
    for each in twins:
        template = f"{{x}} - {{tf}}.reduce_max({{x}}{along})"
        x = each.operands[0]
        patch.replace(x, replace_call.fill(patch, x, template, x=x))
    return patch.fix(
        "Subtract the maximum before `exp`",
        "It cancels in the ratio to the sum, and `exp` can no longer overflow. The values between "
        "the two are scaled.",
    )


def in_float32(program: Program, site: Operation) -> Fix:
    """For a float16 op whose result does not fit. What follows it in its function widens too."""
    patch, statement = Patch(program), syntax.statement_of(site.node)
    tf = patch.tf(statement)

    def widen(found: Operation, operand: ast.expr) -> None:
        if syntax.literal(operand) is None:
            _wrap(patch, found, operand, "{tf}.cast(", f", {tf}.float32)")

    for operand in site.operands:
        widen(site, operand)
    wide: set[ast.AST] = {site.node}
    for later in dataflow.forward_slice(program, statement):
        names = ("add", "subtract", "multiply", "divide", "pow", "matmul")
        for found in arithmetic.operations(program, later, *names):
            narrow = [
                each for each in found.operands if not _follows(program, each, wide, statement)
            ]
            if found.node is not site.node and len(narrow) == 1 and _is_tensor(program, narrow[0]):
                widen(found, narrow[0])
    return patch.fix(
        "Compute it in float32",
        "float16 ends at 65,504. This result, and what the function computes from it, become "
        "float32. A Keras layer that takes them casts them to its own dtype.",
    )


def _follows(program: Program, node: ast.expr, wide: set[ast.AST], start: ast.stmt) -> bool:
    if any(part in wide for part in ast.walk(node)):
        return True
    return any(dataflow.depends_on(program, node, target) for target in syntax.targets(start))


def _is_tensor(program: Program, node: ast.expr) -> bool:
    """A plain Python number fits any dtype."""
    for part in syntax.chains(node):
        seen = program.observed.values(ast.unparse(part), syntax.frame_of(part))
        if any(value.dtype for value in seen):
            return True
    return any(symbols.makes_ops(program, call) for call in syntax.find(node, ast.Call))


def add_jitter(program: Program, site: Operation, largest: float, dtype: str) -> Fix:
    patch, matrix = Patch(program), site.operands[0]
    exponent = round(math.log10(largest or 1)) - (8 if dtype == "float64" else 4)
    template = f"{{x}} + 1e{exponent} * {{tf}}.eye({{tf}}.shape({{x}})[-1], dtype={{x}}.dtype)"
    patch.replace(matrix, replace_call.fill(patch, matrix, template, x=matrix))
    return patch.fix(
        "Add a little to the diagonal",
        f"The matrix gets 1e{exponent} more on its diagonal in every call, which keeps rounding "
        "from making it indefinite. For a covariance, that is a floor on the noise.",
    )


def finite_mask(program: Program, statement: ast.stmt, dtype: str) -> Fix | None:
    """For an infinity that is written into a statement."""
    patch, large = Patch(program), "1e4" if dtype == "float16" else "1e9"
    for node in syntax.walk(syntax.header(statement)):
        if isinstance(node, ast.Attribute) and node.attr == "inf":
            patch.replace(node, large)
        elif isinstance(node, ast.Call) and syntax.dotted(node.func) == "float" and node.args:
            text = str(syntax.literal(node.args[0])).lower()
            if "inf" in text:
                patch.replace(node, f"-{large}" if text.startswith("-") else large)
    if not patch:
        return None
    return patch.fix(
        "Use a large number in place of the infinity",
        f"With {large}, a row that is masked throughout gets equal weights, and 0 times it is 0.",
    )


def fill_missing(program: Program, site: Operation, position: int) -> Fix:
    """For the first op that meets missing data which a later line masks."""
    patch, data = Patch(program), site.operands[position]
    template = "{tf}.where({tf}.math.is_finite({x}), {x}, {tf}.zeros_like({x}))"
    patch.replace(data, replace_call.fill(patch, data, template, x=data))
    return patch.fix(
        "Put zeros for the missing values before any arithmetic",
        "The mask then takes them out of the result and of the gradient. A NaN or an infinity "
        "that the mask does not cover counts as 0 too.",
    )
