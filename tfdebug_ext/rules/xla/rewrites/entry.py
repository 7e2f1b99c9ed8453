"""The kinds of entry in the table of rewrites, and the edits that each makes."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, argument, constant, dotted, keyword
from tfdebug_ext.model.fix import Edit, Fix, Safety
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.probe import Probe

PACKAGE = "tfdebug_ext.ops.xla_safe"


@dataclass(frozen=True)
class Site:
    """The places in one cell that name the refused function."""

    syntax: Syntax
    references: Sequence[ast.expr]
    dtype: str | None
    """Set where XLA refused this dtype, and the line was traced with no other."""
    probe: Probe

    def call_of(self, reference: ast.expr) -> ast.Call | None:
        """None where the function is only handed over, or its arguments cannot be read."""
        call = self.syntax.parent(reference)
        if not isinstance(call, ast.Call) or call.func is not reference:
            return None
        starred = any(isinstance(given, ast.Starred) for given in call.args)
        return None if starred or any(given.arg is None for given in call.keywords) else call

    def passes(self, name: str | None) -> bool:
        calls = map(self.call_of, self.references)
        return name is not None and all(call and keyword(call, name) for call in calls)

    @property
    def only_call(self) -> ast.Call | None:
        return self.call_of(self.references[0]) if len(self.references) == 1 else None


@dataclass(frozen=True)
class Entry:
    api: str
    """The public name, starting with `tf`, `keras` or another package."""
    ops: str
    """The refused ops that this entry removes, separated by spaces."""
    caveat: str = field(default="", kw_only=True)
    safety: Safety = field(default="safe", kw_only=True)
    sized_by: tuple[int, ...] = field(default=(), kw_only=True)
    """The op's inputs whose values set a size, so that XLA must know them while it compiles."""
    size_keyword: str | None = field(default=None, kw_only=True)
    """An argument that gives the size instead."""

    @property
    def writes(self) -> str:
        raise NotImplementedError

    def fix(self, site: Site) -> Fix | None:
        raise NotImplementedError

    def references(self, syntax: Syntax, nodes: Sequence[ast.expr], probe: Probe) -> list[ast.expr]:
        """Those of the expressions that mean this function, by whatever name."""
        wanted = self.symbol(probe)
        return [node for node in nodes if wanted and names.resolve(syntax, node, probe) == wanted]

    def symbol(self, probe: Probe) -> Symbol | None:
        package, _, rest = self.api.partition(".")
        return probe.resolve(f"{'tensorflow' if package == 'tf' else package}.{rest}")

    def _fix(self, title: str, effect: str, edits: Sequence[Edit]) -> Fix:
        return Fix(title, self.safety, f"{effect} {self.caveat}".strip(), tuple(edits))


@dataclass(frozen=True)
class Swap(Entry):
    """Call a drop-in with the same arguments."""

    drop_in: str
    when: Callable[[ast.Call], bool] | None = None
    """Whether the drop-in takes these arguments and compiles with them."""
    without: str | None = None
    """A keyword that the drop-in has no need of."""

    @property
    def writes(self) -> str:
        return f"`xla_safe.{self.drop_in}`"

    def fix(self, site: Site) -> Fix | None:
        name, imports = self._spelling(site)
        edits = []
        for reference in site.references:
            call = site.call_of(reference)
            if self.when is None or (call and self.when(call)):
                edits += self._swap(site, reference, name)
                if call and self.without:
                    edits += rewrite.remove_keyword(site.syntax, call, self.without)
        return self._described([*imports, *edits]) if edits else None

    def _swap(self, site: Site, reference: ast.expr, name: str) -> list[Edit]:
        if "#" in site.syntax.text(reference):
            raise rewrite.CannotEdit("there is a comment inside the name")
        return [rewrite.replace(site.syntax, reference, name)]

    def _described(self, edits: Sequence[Edit]) -> Fix:
        effect = "The same values and gradients, from ops that XLA compiles."
        return self._fix(f"Use the XLA-safe `{self.drop_in}`", effect, edits)

    def _spelling(self, site: Site) -> tuple[str, list[Edit]]:
        syntax, (parent, _, module) = site.syntax, PACKAGE.rpartition(".")
        name, imports = names.ours(syntax, site.probe, parent, module)
        if name == PACKAGE:
            if site.probe.resolve(module) == Symbol(PACKAGE, ""):
                name, statement = module, f"from {parent} import {module}"
            else:
                statement = f"import {PACKAGE}"
            imports = [] if syntax.imported(PACKAGE) else [rewrite.add_import(syntax, statement)]
        return f"{name}.{self.drop_in}", imports


@dataclass(frozen=True)
class SpanningTree(Swap):
    """Its drop-in is one of the package's own public names."""

    @property
    def writes(self) -> str:
        return f"`{self.drop_in}`"

    def _spelling(self, site: Site) -> tuple[str, list[Edit]]:
        return names.ours(site.syntax, site.probe, "tfdebug_ext.ops", self.drop_in)

    def _described(self, edits: Sequence[Edit]) -> Fix:
        effect = "The same best trees, scores and gradient, from ops that XLA compiles."
        return self._fix("Use the XLA-safe spanning tree", effect, edits)


@dataclass(frozen=True)
class Method(Swap):
    """Turn `x.method(...)` into `drop_in(x, ...)`. The refused op vouches for the type of `x`."""

    def references(self, syntax: Syntax, nodes: Sequence[ast.expr], probe: Probe) -> list[ast.expr]:
        method = self.api.rpartition(".")[2]
        return [
            node
            for node in nodes
            if isinstance(node, ast.Attribute)
            and node.attr == method
            and getattr(syntax.parent(node), "func", None) is node
        ]

    def _swap(self, site: Site, reference: ast.expr, name: str) -> list[Edit]:
        syntax, call = site.syntax, site.syntax.parent(reference)
        assert isinstance(reference, ast.Attribute) and isinstance(call, ast.Call)
        if super().references(syntax, [reference], site.probe):
            return super()._swap(site, reference, name)
        (opening,) = rewrite.wrap(syntax, reference, f"{name}(", "")
        text, end = syntax.source.text, syntax.span(reference)[1]
        dot = end - len(reference.attr) - 1
        if text[dot] != "." or text[end] != "(":
            raise rewrite.CannotEdit("the method is spaced out")
        comma = "," if text[end + 1].isspace() else ", "
        joint = comma if call.args or call.keywords else ""
        return [opening, dataclasses.replace(opening, start=dot, end=end + 1, text=joint, order=0)]


@dataclass(frozen=True)
class Widen(Entry):
    """Cast the first argument to a dtype that XLA has, and the result back."""

    parameter: str
    wider: Mapping[str, str]

    @property
    def writes(self) -> str:
        return f"a `tf.cast` around it, on {', '.join(self.wider)}"

    def fix(self, site: Site) -> Fix | None:
        call, syntax = site.only_call, site.syntax
        given = call and argument(call, 0, self.parameter)
        if not call or not given or not site.dtype or site.dtype not in self.wider:
            return None
        if self.api.startswith("keras.") and argument(call, 2, "dtype"):
            return None
        tf, imports = names.tensorflow(syntax, site.probe)
        wide = self.wider[site.dtype]
        back = f"{name}.dtype" if (name := dotted(given)) else f"{tf}.{site.dtype}"
        edits = [
            *imports,
            *rewrite.wrap(syntax, call, f"{tf}.cast(", f", {back})"),
            *rewrite.wrap(syntax, given, f"{tf}.cast(", f", {tf}.{wide})"),
        ]
        effect = f"The same {site.dtype} values. The line no longer suits dtypes wider than {wide}."
        return self._fix(f"Compute it in {wide}, and cast back", effect, edits)


@dataclass(frozen=True)
class DenseLabels(Entry):
    """`tf.nn.ctc_loss` is made of ordinary ops when its labels are dense."""

    @property
    def writes(self) -> str:
        return "dense labels and their lengths"

    def fix(self, site: Site) -> Fix | None:
        if (call := site.only_call) is None or len(call.args) > 5 or keyword(call, "unique"):
            return None
        labels, lengths = argument(call, 0, "labels"), argument(call, 2, "label_length")
        # The labels are written twice, so they must be a plain name.
        if not (labels and (name := dotted(labels)) and isinstance(lengths, ast.Constant)):
            return None
        tf, imports = names.tensorflow(site.syntax, site.probe)
        counted = f"{tf}.math.count_nonzero({tf}.sparse.to_dense({name}, -1) + 1, axis=1)"
        edits = [
            *imports,
            *rewrite.wrap(site.syntax, labels, f"{tf}.sparse.to_dense(", ")"),
            rewrite.replace(site.syntax, lengths, counted),
        ]
        return self._fix("Pass the labels as a dense tensor", "The same loss and gradient.", edits)


def left_at(**defaults: tuple[int, object]) -> Callable[[ast.Call], bool]:
    """Each of these arguments, given as `name=(position, value)`, is absent, None or that value."""

    def holds(call: ast.Call) -> bool:
        given = ((argument(call, at, name), value) for name, (at, value) in defaults.items())
        return all(
            node is None or (isinstance(node, ast.Constant) and node.value in (None, value))
            for node, value in given
        )

    return holds


def takes_only(positional: int, *keywords: str) -> Callable[[ast.Call], bool]:
    return lambda call: (
        len(call.args) <= positional and all(k.arg in keywords for k in call.keywords)
    )


def is_sorted(call: ast.Call) -> bool:
    """Keras's segment ops use the refused op only with `sorted=True`."""
    given = keyword(call, "sorted")
    plain = takes_only(2, "data", "segment_ids", "sorted")(call)
    return plain and given is not None and constant(given.value) is True
