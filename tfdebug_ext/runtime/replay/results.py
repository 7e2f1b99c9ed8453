"""What a run returned and left, as NumPy arrays, and how two runs' results compare.

It needs no TensorFlow, so results can be compared outside the process that made them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.model.words import count, listing
from tfdebug_ext.runtime.replay import closeness
from tfdebug_ext.runtime.replay.closeness import Pair

DRIFT = 1e-2
"""How far apart rounding may carry two runs that still count as the same, relative to size."""
NEGLIGIBLE = 1e-5
"""A bound number that moves less may be a residual, such as an error against a reference."""
MAX_NAMED = 4
LEFT_OUT = "[…]"
"""Ends the path of an empty array that stands for values that were not collected."""
WAS_WRONG = "the first run's results were wrong"


@dataclass
class Sample:
    """One real call."""

    arguments: dict[str, list[Any]]
    literals: frozenset[str]
    """The arguments that were Python values."""
    outputs: list[Any]
    variables: dict[str, tuple[Any, Any]] | None
    """Before and after, by path. None where they were not recorded."""


@dataclass
class Results:
    calls: dict[str, int] = field(default_factory=dict)
    """How many finished, by function."""
    own_functions: dict[str, str] = field(default_factory=dict)
    """What to call the user's functions and Keras's steps. A library's own are left out."""
    steps: int = 0
    """The sum of the optimizers' step counts."""
    samples: dict[tuple[str, int], Sample] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """The numbers and arrays that the run bound or changed, by path."""
    variables: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 0.0
    """What rounding gives in the coarsest dtype that the run's graphs use."""
    doubts: list[str] = field(default_factory=list)
    """Why a second run might differ from this one, with no change to the code."""
    on_gpu: bool = False
    multiplies: bool = False
    """One of the run's graphs has a matrix product or a convolution."""
    compiled: set[str] = field(default_factory=set)
    compiled_draws: set[str] = field(default_factory=set)
    """The functions that draw random numbers under XLA, which has generators of its own."""

    @property
    def size(self) -> int:
        arrays = [*self.values.values(), *self.variables.values()]
        for sample in self.samples.values():
            arrays += [*sample.outputs, *(a for given in sample.arguments.values() for a in given)]
            arrays += (array for pair in (sample.variables or {}).values() for array in pair)
        return sum(array.nbytes for array in arrays)


Start = Literal["same", "other literals", "other data", "other variables"]


class Mismatch(NamedTuple):
    where: str
    gap: float
    is_slight: bool
    start: Start = "same"
    """How the inputs of the two calls compare."""
    may_be_gpus: bool = False
    """A GPU's rounding may account for it."""


@dataclass
class Agreement:
    """What was compared between two runs, up to the first real difference."""

    what: str = ""
    largest: float = 0.0
    mismatch: Mismatch | None = None
    drift: float = 0.0
    """The largest of the slight differences that rounding built up."""
    outputs_agree: bool = False
    """The mismatch is in a variable, and the later calls return the same in spite of it."""

    @property
    def is_certain(self) -> bool:
        """Can neither rounding nor the data account for the mismatch?"""
        if self.outputs_agree or (self.mismatch and self.mismatch.may_be_gpus):
            return False
        start = self.mismatch and self.mismatch.start
        return start in ("same", "other literals") or (start != "other data" and not self.largest)


def doubts_between(first: Results, second: Results) -> list[str]:
    """Returns why the two runs might differ, had there been no change to the code."""
    uneven = sorted(first.compiled_draws ^ second.compiled_draws)
    compiled = (
        f"`{second.own_functions.get(name, name)}` draws other random numbers under XLA"
        for name in uneven
    )
    return [*first.doubts, *second.doubts, *compiled]


def compare_calls(name: str, first: Results, second: Results) -> Agreement:
    """Sets each recorded call of a function against the call of the same number."""
    found, numbers = Agreement(), []
    compared: dict[str, bool] = {}
    tolerance = max(first.tolerance, second.tolerance)
    for number in sorted(n for known, n in first.samples.keys() & second.samples if known == name):
        old, new = first.samples[name, number], second.samples[name, number]
        if len(old.outputs) != len(new.outputs):
            break
        for pair in _pairs(old, new):
            gap = closeness.gap(pair.original, pair.fixed)
            if gap > closeness.allowed(pair, tolerance):
                start, where = _start(old, new), f"{pair.name}, in call {number:,}"
                by_gpu = _may_be_gpus(pair, gap, first, second)
                mismatch = Mismatch(where, gap, _is_slight(pair, gap, tolerance), start, by_gpu)
                has_built_up = found.largest > 0 and start not in ("same", "other literals")
                if not (mismatch.is_slight and (has_built_up or pair.start is not None)):
                    found.mismatch = found.mismatch or mismatch
                    if pair.start is None:
                        return found
                found.drift = max(found.drift, gap)
            found.largest = max(found.largest, gap)
            if closeness.says_something(pair):
                compared[pair.name] = pair.start is None
        numbers.append(number)
    if found.mismatch:
        found.outputs_agree = len(numbers) > 1 and any(compared.values())
    if compared:
        total = second.calls.get(name, 0)
        found.what = f"{tally(compared)}, in {_which_calls(numbers, total)}"
    return found


def tally(compared: Mapping[str, bool]) -> str:
    """Returns "2 outputs and 1 updated variable", from whether each of the things is an output."""
    outputs = sum(compared.values())
    counts = ((outputs, "output"), (len(compared) - outputs, "updated variable"))
    return " and ".join(count(number, noun) for number, noun in counts if number)


def _which_calls(numbers: list[int], total: int) -> str:
    if len(numbers) >= total:
        return count(len(numbers), "call")
    last = ", the last among them" if numbers[-1] == total else ""
    return f"{len(numbers):,} of {total:,} calls{last}"


def _pairs(old: Sample, new: Sample) -> Iterator[Pair]:
    for number, values in enumerate(zip(old.outputs, new.outputs, strict=True), 1):
        yield Pair(f"output {number}" if old.outputs[1:] else "the output", *values)
    ours, theirs = old.variables or {}, new.variables or {}
    for path in (path for path in ours if path in theirs):
        (before, after), (start, end) = ours[path], theirs[path]
        if not (np.array_equal(before, after) and np.array_equal(start, end)):
            yield Pair(f"`{path}`", after, end, before)


def _is_slight(pair: Pair, gap: float, tolerance: float) -> bool:
    if not np.isfinite(gap) or not closeness.is_inexact(pair.original):
        return False
    if pair.start is None:
        return gap <= DRIFT * closeness.size(pair.original)
    # Adam takes a whole step on a gradient that is only rounding, but in few elements.
    apart = closeness.gaps(pair.original, pair.fixed) > closeness.allowed(pair, tolerance)
    return bool(apart.mean() <= DRIFT)


def _may_be_gpus(pair: Pair, gap: float, first: Results, second: Results) -> bool:
    """Without a product, two runs on one GPU round alike."""
    is_coarse = any(run.on_gpu and run.multiplies for run in (first, second))
    return is_coarse and closeness.gpu_may_explain(pair, gap, multiplies=True)


def _start(old: Sample, new: Sample) -> Start:
    def differ(these: list[Any], those: list[Any]) -> bool:
        pairs = zip(these, those, strict=False)
        return any(closeness.gap(a, b) > 1e-6 * closeness.size(a) for a, b in pairs)

    changed = {n for n in old.arguments if differ(old.arguments[n], new.arguments.get(n, []))}
    if changed:
        is_promoted = changed <= old.literals - new.literals
        return "other literals" if is_promoted else "other data"
    if old.variables is None or new.variables is None:
        return "other variables"
    shared = old.variables.keys() & new.variables.keys()
    moved = any(differ([old.variables[path][0]], [new.variables[path][0]]) for path in shared)
    return "other variables" if moved else "same"


def compare_values(
    first: Results,
    second: Results,
    volatile: Collection[str],
    rounding: float,
    with_variables: bool = True,
) -> Agreement:
    """Sets what the two runs left against each other, less what lies under `volatile` names.

    `rounding` is the largest difference between their calls.
    """
    found, named, variables = Agreement(largest=rounding), [], 0
    tolerance = max(first.tolerance, second.tolerance) or closeness.tolerance(["float32"])
    scale = max(map(closeness.size, first.variables.values()), default=0.0)
    kinds = [(first.values, second.values), (first.variables, second.variables)]
    for ours, theirs in kinds if with_variables else kinds[:1]:
        for path in (p for p in ours if p in theirs and root_of(p) not in volatile):
            pair = Pair(f"`{path}`", ours[path], theirs[path])
            gap, is_variable = closeness.gap(pair.original, pair.fixed), ours is first.variables
            if gap > closeness.allowed(pair, tolerance):
                if gap < NEGLIGIBLE and not is_variable:
                    continue
                size = scale if is_variable else closeness.size(pair.original)
                is_slight = closeness.is_inexact(pair.original) and gap <= DRIFT * size
                if not (is_slight and rounding):
                    by_gpu = _may_be_gpus(pair, gap, first, second)
                    found.mismatch = Mismatch(pair.name, gap, is_slight, "other variables", by_gpu)
                    return found
                found.drift = max(found.drift, gap)
            if not closeness.says_something(pair):
                continue
            if is_variable:
                variables += 1
            else:
                named.append(root_of(path))
    gaps = (path for path in first.values if path.endswith(LEFT_OUT))
    in_part = {root_of(path) for path in (*gaps, *(first.values.keys() ^ second.values.keys()))}
    named = [f"part of `{n}`" if n in in_part else f"`{n}`" for n in dict.fromkeys(named)]
    words = named[:MAX_NAMED]
    words += [count(len(named) - MAX_NAMED, "more name")] if named[MAX_NAMED:] else []
    words += [count(variables, "variable")] if variables else []
    found.what = f"{listing(words)} as the cell left them" if words else ""
    return found


def root_of(path: str) -> str:
    return path.replace("[", ".").partition(".")[0]


def verdict(name: str | None, found: Agreement, doubts: Collection[str]) -> Comparison | None:
    """None where nothing was compared."""
    if (mismatch := found.mismatch) is None:
        built_up = f"; rounding builds up to {found.drift:.1g}" if found.drift else ""
        return (
            Comparison(name, "same", found.what + built_up, found.largest) if found.what else None
        )
    if doubts:
        why = next(iter(doubts))
    elif found.is_certain:
        size = mismatch.gap if np.isfinite(mismatch.gap) else None
        return Comparison(name, "different", mismatch.where, size)
    elif mismatch.start == "other data" and not found.largest:
        why = "the two runs gave it other data"
    elif mismatch.may_be_gpus:
        why = "a GPU's rounding may account for that"
    else:
        why = "rounding may have built up that far"
    return Comparison(name, "unknown", f"there is a difference in {mismatch.where}, but {why}")


def less_work(first: Results, second: Results, share: float) -> str | None:
    """Says how the second run fell short of this share of the first's work, or did none."""
    counts = [("optimizer steps", first.steps, second.steps)]
    for name in sorted(first.own_functions.keys() & second.own_functions):
        calls = first.calls.get(name, 0), second.calls.get(name, 0)
        counts.append((f"calls of `{first.own_functions[name]}`", *calls))
    for what, before, after in counts:
        if after < before * share or after == 0 < before:
            return f"the run does less work, with {after:,} {what} where there were {before:,}"
    return None
