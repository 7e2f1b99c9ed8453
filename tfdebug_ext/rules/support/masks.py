"""Finds the dropout masks that the user's own classes cache."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfdebug_ext.analysis import calls, places, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.probe import Probe, TensorStory
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import holders
from tfdebug_ext.rules.support.goals import program_of
from tfdebug_ext.rules.support.holders import Store


def own_masks(trace: Trace, probe: Probe) -> Iterator[tuple[int, TensorStory, Store]]:
    program = program_of(trace, probe)
    for tensor in probe.held_tensors() if trace.functions or trace.foreign_uses else ():
        story = probe.story(tensor)
        store = (
            holders.store_of(program, story) if story.holder and story.holder.attribute else None
        )
        if (
            store
            and store.guard
            and syntax.class_of(store.guard)
            and _draws_a_mask(program, story, store)
        ):
            yield tensor, story, store


def _draws_a_mask(program: Program, story: TensorStory, store: Store) -> bool:
    """As opposed to a random projection, say, which is meant to be drawn once."""
    assert store.guard
    for call in syntax.find([store.guard, store.statement], ast.Call):
        symbol = symbols.symbol(program, call.func)
        if "dropout" in (symbol.name if symbol else syntax.last_name(call.func) or "").lower():
            return True
    thresholds = re.search("floor|greater|less|binomial|bernoulli", ast.unparse(store.guard))
    is_named = re.search("mask|drop|noise|keep|eps", store.place.name)
    return story.random and bool(
        syntax.find(store.statement, ast.Compare) or thresholds or is_named
    )


def is_ever_reset(program: Program, store: Store, story: TensorStory) -> bool:
    """Does code that runs empty the cache again?"""
    for node in filter(holders.empties, store.references):
        function = syntax.function_of(node)
        ran = function and function.name in (frame.function for frame in story.made)
        if not places.in_set_up(node) and (
            not function or ran or calls.callers(program, function).calls
        ):
            return True
    return False
