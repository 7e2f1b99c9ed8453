"""Chooses variants. A seed, a case and a kind give the same variant in every sample."""

import itertools
from dataclasses import replace
from fnmatch import fnmatch
from random import Random

from support.cases import read_cases
from variants.variations import KINDS


def variants(seed, size=None, kinds=KINDS, pattern="*"):
    """Variants of the faulty cases that have a fix, with the kinds taking turns."""
    cases = [
        case
        for case in read_cases()
        if case.labels["family"] != "clean" and case.labels.get("fix") != "none"
        if fnmatch(case.name, pattern)
    ]
    turns = itertools.zip_longest(*(_of_kind(seed, kind, cases) for kind in kinds))
    return list(itertools.islice(filter(None, itertools.chain.from_iterable(turns)), size))


def _of_kind(seed, kind, cases):
    # Each case draws its own place in the order, so a new case leaves the others as they were.
    for case in sorted(cases, key=lambda case: Random(f"{case.name} {kind} {seed}").random()):
        if variant := KINDS[kind](case, Random(f"{seed} {kind} {case.name}")):
            yield replace(variant, name=f"{case.name}-{kind}")
