"""Runs variants of the cases, and counts how many are repaired. Needs `tests` on PYTHONPATH."""

import argparse
import contextlib
import os
import sys
import tempfile
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.notebook import Notebook
from variants.outcomes import VERDICTS, Outcome, judge
from variants.sampling import variants
from variants.variations import KINDS


def run(variant):
    """The outcome of one variant, and the seconds that it took."""
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def new_notebook(load=True):
            return stack.enter_context(contextlib.closing(Notebook(folder, load)))

        try:
            outcome = judge(variant, new_notebook)
        except (AssertionError, EOFError, OSError) as error:
            # The variant's setup raised, tfcheck logged a fault of its own, or the kernel died.
            outcome = Outcome("broken", f"could not be run: {str(error)[-150:] or repr(error)}")
    return outcome, time.monotonic() - began


def show(variant, outcome):
    sections = {"setup": variant.setup, "cell": variant.cell, "verify": variant.verify}
    for name, text in (sections | {"fixed": outcome.fixed, "outcome": outcome.detail}).items():
        if text:
            print(textwrap.indent(f"# %% {name}\n{text.rstrip()}", "    "))


def main():
    legend = "\n".join(f"{verdict}: {meaning}" for verdict, meaning in VERDICTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=legend, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="N")
    add("--sample", type=int, metavar="N", help="run this many, and not all")
    add("--kind", action="append", choices=KINDS, help="only this kind; may be repeated")
    add("--case", default="*", metavar="GLOB", help="only the cases with such a name")
    add("--jobs", type=int, default=1, metavar="N", help="run this many at a time")
    add("--show", action="store_true", help="print each one that is not repaired, and its fix")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    chosen = variants(options.seed, options.sample, options.kind or KINDS, options.case)
    if not chosen:
        parser.error("no variant matches")

    counts = Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for variant, (outcome, seconds) in zip(chosen, pool.map(run, chosen), strict=True):
            counts[outcome.verdict] += 1
            detail = " ".join(outcome.detail.split())[:120]
            print(f"{outcome.verdict:11} {seconds:3.0f} s  {variant.name}  {detail}".rstrip())
            if options.show and outcome.verdict != "repaired":
                show(variant, outcome)
            sys.stdout.flush()
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    print(f"{counts['repaired'] / len(chosen):.0%} of {len(chosen)} repaired")
    return 0 if set(counts) <= {"repaired", "refused"} else 1


if __name__ == "__main__":
    sys.exit(main())
