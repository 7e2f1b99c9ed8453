"""A seeded sample of the cases' variants. `make variants` runs them all."""

from random import Random

import pytest
from support.cases import Case
from variants.outcomes import judge
from variants.sampling import variants
from variants.variations import library_keywords


@pytest.mark.parametrize("variant", variants(seed=0, size=24), ids=lambda variant: variant.name)
def test_a_variant_is_repaired_or_refused(variant, new_notebook):
    outcome = judge(variant, new_notebook)
    story = "\n".join([outcome.detail, variant.setup, variant.cell, "# Fixed:", outcome.fixed])
    assert outcome.verdict in ("repaired", "refused"), story


def test_library_keywords_come_from_the_installed_tensorflow():
    case = Case("", "import tensorflow as tf", "tf.print(tf.tanh(tf.Variable(1.0)))", "")
    varied = library_keywords(case, Random(0))
    assert varied.cell == "tf.print(tf.tanh(x=tf.Variable(initial_value=1.0)))\n"
