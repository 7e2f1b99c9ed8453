"""Carries values through a graph and into its calls, branches and loops."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from tfdebug_ext.ops.lengths.site import Context, Site
from tfdebug_ext.ops.lengths.steps import step
from tfdebug_ext.ops.lengths.values import Index, Length, UnsafeOpError, Value, lowest

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_LOOPS = ("While", "StatelessWhile")
_RETURNED = re.compile(r"Identity(_\d+)?")
# Inside a function an output goes by name. These are the second outputs of the ops with a rule.
_SECOND_OUTPUTS = {
    ("BroadcastGradientArgs", "r1"),
    ("SoftmaxCrossEntropyWithLogits", "backprop"),
    ("SparseSoftmaxCrossEntropyWithLogits", "backprop"),
    ("TensorListPopBack", "tensor"),
}
_FIRST_OUTPUTS = {"output", "offset", "r0", "loss", "output_handle"}
_MAX_ROUNDS = 32


class _Body:
    """The nodes of the graph or of one function, and the values found for them."""

    def __init__(self, name: str, nodes: Iterable[Any]) -> None:
        self.name = name
        self.nodes = {node.name: node for node in nodes}
        self.values: dict[str, list[Value]] = {}
        self.parameters: list[str] = []
        self.results: list[str] = []
        self.effects: list[str] = []

    @classmethod
    def of(cls, function: Any) -> "_Body":
        body = cls(function.signature.name, function.node_def)
        body.parameters = [argument.name for argument in function.signature.input_arg]
        body.results = [function.ret[result.name] for result in function.signature.output_arg]
        body.effects = list(function.control_ret.values())
        return body

    def value(self, reference: str) -> Value:
        name, *rest = reference.split(":")
        outputs, index = self.values[name], int(rest[-1]) if rest else 0
        if len(rest) == 2 and len(outputs) > 1:
            op = self.nodes[name].op
            if (op, rest[0]) in _SECOND_OUTPUTS:
                index = 1
            elif rest[0] not in _FIRST_OUTPUTS and op != "IdentityN":
                return Value(derived=outputs[0].derived, integer=outputs[0].integer)
        return outputs[index] if index < len(outputs) else Value(derived=outputs[0].derived)

    def source(self, reference: str) -> str:
        """The node or parameter that `reference` is a copy of."""
        name = _node_name(reference)
        while name in self.nodes and self.nodes[name].op == "Identity":
            name = _node_name(self.nodes[name].input[0])
        return name

    def live_nodes(self) -> Iterator[Any]:
        """The nodes that XLA will not prune, each after its inputs.

        An RNN always slices out its last output, which is no fault where nothing uses it.
        """
        live: set[str] = set()
        pending = [*map(_node_name, self.results), *self.effects]
        while pending:
            if (name := pending.pop()) in self.nodes and name not in live:
                live.add(name)
                pending += map(_node_name, self.nodes[name].input)
        pending = [name for name in reversed(self.nodes) if name in live]
        while pending:
            node = self.nodes[pending[-1]]
            if waiting := [name for name in map(_node_name, node.input) if name in live]:
                pending += waiting
            elif pending.pop() in live:
                live.remove(node.name)
                yield node


class Walker:
    """One analysis of one `GraphDef`."""

    def __init__(self, graph_def: Any, context: Context) -> None:
        self._graph_def = graph_def
        self._functions = {f.signature.name: f for f in graph_def.library.function}
        self._context = context

    def check(self, padded: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        """Return the values of `outputs`, or raise for the first op that could read padding."""
        body = _Body("", self._graph_def.node)
        body.values = {name: [value] for name, value in padded.items()}
        body.results = list(outputs)
        # A GraphDef does not list its results, so keep whatever could be one, or have an effect.
        body.effects = [
            name
            for name, node in body.nodes.items()
            if _RETURNED.fullmatch(name)
            or node.op in (*_CALLS, *_BRANCHES, *_LOOPS)
            or not Site(node, (), self._context).recorded()
        ]
        self._run(body)
        return [body.value(output) for output in outputs]

    def _run(self, body: _Body) -> None:
        for node in body.live_nodes():
            if node.name in body.values:
                continue
            inputs = [body.value(each) for each in node.input if not each.startswith("^")]
            try:
                body.values[node.name] = self._outputs(Site(node, inputs, self._context))
            except UnsafeOpError as error:
                error.op = error.op or node.op
                error.path.insert(0, (body.name, node.name))
                raise

    def _outputs(self, site: Site) -> list[Value]:
        _require_marked(site)
        if site.node.op in _CALLS:
            return self._results(site.attr("f").func.name, site.inputs)
        if site.node.op in _BRANCHES:
            return self._branch(site)
        if site.node.op in _LOOPS:
            return self._loop(site)
        return step(site)

    def _call(self, name: str, arguments: Sequence[Value]) -> _Body:
        if name not in self._functions:
            raise UnsafeOpError("calls a function that is missing from the graph")
        body = _Body.of(self._functions[name])
        body.values = {p: [value] for p, value in zip(body.parameters, arguments, strict=True)}
        self._run(body)
        return body

    def _results(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        body = self._call(name, arguments)
        return [body.value(result) for result in body.results]

    def _branch(self, site: Site) -> list[Value]:
        choice, *arguments = site.inputs
        if choice.padded:
            raise UnsafeOpError("branches on a padded tensor")
        branches = site.attr("branches").list.func or [
            site.attr(name).func for name in ("then_branch", "else_branch")
        ]
        results = [self._results(branch.name, arguments) for branch in branches]
        joined = [reduce(self._context.join, values) for values in zip(*results, strict=True)]
        return [_as_derived(value) for value in joined] if choice.derived else joined

    def _loop(self, site: Site) -> list[Value]:
        state = list(site.inputs)
        for _ in range(_MAX_ROUNDS):
            condition = self._call(site.attr("cond").func.name, state)
            goes_on = condition.value(condition.results[0])
            if goes_on.padded:
                raise UnsafeOpError("loops on a padded tensor")
            entering = list(state)
            for position, limit in self._limits(condition, condition.results[0]):
                if state[position].dims == () and (entries := state[position].entries):
                    index = Index(lowest(entries[0]), limit)
                    entering[position] = replace(state[position], entries=(index,))
            body = self._call(site.attr("body").func.name, entering)

            following = []
            for old, parameter, result in zip(state, body.parameters, body.results, strict=True):
                new = old
                if body.source(result) != parameter:
                    new = self._context.join(old, body.value(result))
                    new = _as_derived(new) if goes_on.derived else new
                following.append(new)
            if following == state:
                return state
            state = following
        raise UnsafeOpError("carries tensors whose shapes do not settle")

    def _limits(self, condition: _Body, reference: str) -> Iterator[tuple[int, Length | int]]:
        """The loop variables that are below some limit whenever `reference` is true."""
        node = condition.nodes.get(condition.source(reference))
        if node is None:
            return
        if node.op == "LogicalAnd":
            for operand in node.input[:2]:
                yield from self._limits(condition, operand)
        elif node.op in ("If", "StatelessIf") and self._is_false(
            node.attr["else_branch"].func.name
        ):
            # AutoGraph spells `a and b` like this, in every loop that has a `break`.
            yield from self._limits(condition, node.input[0])
        elif (
            node.op == "Less" and (name := condition.source(node.input[0])) in condition.parameters
        ):
            limit, *_ = condition.value(node.input[1]).entries or [None]
            if isinstance(limit, Length | int):
                yield condition.parameters.index(name), limit

    def _is_false(self, function: str) -> bool:
        body = _Body.of(self._functions[function])
        node = body.nodes.get(body.source(body.results[0]))
        if len(body.results) > 1 or node is None or node.op != "Const":
            return False
        return list(node.attr["value"].tensor.bool_val) == [False]


def _require_marked(site: Site) -> None:
    """Refuse a tensor whose length XLA has lost, unless it is added to one that has it.

    The gradient of a loop does that with each `x[:, t]`.
    """
    marked = [value.dims for value in site.inputs if value.padded and not value.unmarked]
    for value in site.inputs:
        if value.unmarked and not (site.node.op in ("AddN", "AddV2") and value.dims in marked):
            raise UnsafeOpError(
                "takes the gradient of a slice at a run-time index, which loses the length; "
                "select the step with a mask and sum instead"
            )


def _as_derived(value: Value) -> Value:
    """`value`, where it is the padded arguments that decide which path computed it."""
    if value.absent or (value.entries and all(isinstance(each, int) for each in value.entries)):
        return value
    entries = value.entries and tuple(Index() if each is None else each for each in value.entries)
    return replace(value, entries=entries, derived=True)


def _node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]
