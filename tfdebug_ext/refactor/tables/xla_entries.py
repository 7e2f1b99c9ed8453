"""The kinds of entry in the table of rewrites, and the edits that each makes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

Condition = Callable[[Program, ast.Call], bool]


@dataclass(frozen=True)
class Entry:
    api: str
    """The public name, starting with `tf`, `keras` or another package."""
    ops: str
    """The refused ops that this entry removes, separated by spaces."""
    caveat: str = field(default="", kw_only=True)
    exact: bool = field(default=True, kw_only=True)
    sized_by: tuple[int, ...] = field(default=(), kw_only=True)
    """The op's inputs whose values set a size, so that XLA must know them while it compiles."""
    size_keyword: str | None = field(default=None, kw_only=True)
    """An argument that gives the size instead."""

    @property
    def writes(self) -> str:
        raise NotImplementedError

    def references(self, program: Program, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        """Returns those of the expressions that mean this function, by whatever name."""
        return [node for node in nodes if symbols.refers_to(program, node, self.api)]

    def rewrite(self, patch: Patch, reference: ast.expr, dtype: str | None) -> tuple[str, str]:
        """Rewrites one mention of the function, and returns the fix's title and effect.

        `dtype` is set where XLA refused that dtype, and the line was traced with no other.
        """
        raise NotImplementedError

    def _call(self, reference: ast.expr) -> ast.Call:
        if (call := syntax.call_of(reference)) is None:
            raise Refusal(f"{syntax.brief(reference)} is called out of sight")
        return call


@dataclass(frozen=True)
class Swap(Entry):
    """Calls a drop-in with the same arguments."""

    drop_in: str
    when: Condition | None = None
    """Whether the drop-in takes these arguments and compiles with them."""
    without: str | None = None
    """A keyword that the drop-in has no need of."""

    @property
    def writes(self) -> str:
        return f"`xla_safe.{self.drop_in}`"

    def rewrite(self, patch: Patch, reference: ast.expr, dtype: str | None) -> tuple[str, str]:
        if self.when and not self.when(patch.program, self._call(reference)):
            raise Refusal(f"`xla_safe.{self.drop_in}` does not take these arguments")
        if self.without:
            replace_call.remove_arguments(patch, self._call(reference), self.without)
        module = patch.drop_in("tfdebug_ext.ops.xla_safe", reference)
        self._swap(patch, reference, f"{module}.{self.drop_in}")
        effect = "The same values and gradients, from ops that XLA compiles."
        return f"Use the XLA-safe `{self.drop_in}`", effect

    def _swap(self, patch: Patch, reference: ast.expr, name: str) -> None:
        patch.replace(reference, name)


@dataclass(frozen=True)
class SpanningTree(Swap):
    """Its drop-in is one of the package's own public names."""

    @property
    def writes(self) -> str:
        return f"`{self.drop_in}`"

    def rewrite(self, patch: Patch, reference: ast.expr, dtype: str | None) -> tuple[str, str]:
        patch.replace(reference, patch.drop_in(f"tfdebug_ext.ops.{self.drop_in}", reference))
        effect = "The same best trees, scores and gradient, from ops that XLA compiles."
        return "Use the XLA-safe spanning tree", effect


@dataclass(frozen=True)
class Method(Swap):
    """Turns `x.method(...)` into `drop_in(x, ...)`. The refused op vouches for the type of `x`."""

    def references(self, program: Program, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        method = self.api.rpartition(".")[2]
        return [node for node in nodes if symbols.is_method_call(syntax.call_of(node), method)]

    def _swap(self, patch: Patch, reference: ast.expr, name: str) -> None:
        assert isinstance(reference, ast.Attribute)
        if symbols.refers_to(patch.program, reference.value, self.api.rpartition(".")[0]):
            patch.replace(reference, name)
            return
        call = self._call(reference)
        given = [patch.quote(reference.value), *patch.arguments(call)]
        patch.replace(call, f"{name}({', '.join(given)})")


@dataclass(frozen=True)
class Widen(Entry):
    """Casts the first argument to a dtype that XLA has, and the result back."""

    parameter: str
    wider: Mapping[str, str] = field(hash=False)

    @property
    def writes(self) -> str:
        dtypes = ", ".join(self.wider)
        return f"a `tf.cast` around it, on {dtypes}; `review` unless your line fixes the dtype"

    def rewrite(self, patch: Patch, reference: ast.expr, dtype: str | None) -> tuple[str, str]:
        program, call = patch.program, self._call(reference)
        given = arguments.argument(program, call, self.parameter, 0)
        if not given or not syntax.contains(call, given) or not dtype or dtype not in self.wider:
            raise Refusal(f"no wider dtype suits every call of {syntax.brief(reference)}")
        if self.api.startswith("keras.") and arguments.argument(program, call, "dtype", 2):
            raise Refusal(f"{syntax.brief(call)} asks for its dtype")
        tf, wide = patch.tf(call), self.wider[dtype]
        back = f"{name}.dtype" if (name := syntax.dotted(given)) else f"{tf}.{dtype}"
        patch.wrap(given, f"{tf}.cast(", f", {tf}.{wide})")
        patch.wrap(call, f"{tf}.cast(", f", {back})")
        made = dataflow.expression_for(program, given)
        is_cast = isinstance(made, ast.Call) and symbols.called(program, made, "tf.cast")
        if not (is_cast and syntax.last_name(syntax.header(made)[-1]) == dtype):
            patch.caveat(f"The line no longer suits dtypes wider than {wide}.")
        return f"Compute it in {wide}, and cast back", f"The same {dtype} values."


@dataclass(frozen=True)
class DenseLabels(Entry):
    """`tf.nn.ctc_loss` is made of ordinary ops when its labels are dense."""

    @property
    def writes(self) -> str:
        return "dense labels and their lengths"

    def rewrite(self, patch: Patch, reference: ast.expr, dtype: str | None) -> tuple[str, str]:
        call, tf = self._call(reference), patch.tf(reference)
        required = "labels logits label_length logit_length"
        given = replace_call.bind(patch.program, call, required, "logits_time_major blank_index")
        name = syntax.dotted(given["labels"])
        if not name or not syntax.is_none(given["label_length"]):
            raise Refusal("the labels are not a plain name with no lengths")
        if (logits := types.value_of(patch.program, given["logits"])) and logits.dtype == "float64":
            raise Refusal("with dense labels, `tf.nn.ctc_loss` takes no float64")
        counted = f"{tf}.math.count_nonzero({tf}.sparse.to_dense({name}, -1) + 1, axis=1)"
        replace_call.set_argument(patch, call, "labels", f"{tf}.sparse.to_dense({name})")
        replace_call.set_argument(patch, call, "label_length", counted)
        return "Pass the labels as a dense tensor", "The same loss and gradient."


def left_at(**defaults: object) -> Condition:
    """Each of these arguments is absent, None or that value."""

    def holds(program: Program, call: ast.Call) -> bool:
        given = ((arguments.argument(program, call, n), value) for n, value in defaults.items())
        return arguments.arguments(program, call).complete and all(
            node is None or syntax.is_none(node) or syntax.literal(node) == value
            for node, value in given
        )

    return holds


def takes_only(positional: int, *keywords: str) -> Condition:
    def holds(program: Program, call: ast.Call) -> bool:
        given = arguments.arguments(program, call)
        few = len(given.positional) <= positional and set(given.keywords) <= set(keywords)
        return given.complete and few

    return holds


def is_sorted(program: Program, call: ast.Call) -> bool:
    """Keras's segment ops use the refused op only with `sorted=True`."""
    plain = takes_only(2, "data", "segment_ids", "sorted")(program, call)
    return plain and syntax.literal(arguments.argument(program, call, "sorted")) is True
