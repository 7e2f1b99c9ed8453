"""A real fix keeps all the text that it need not change."""

from collections import Counter

from support.writer import Writer, comments

ALIASES = {
    "import tensorflow as tf": "tf.unique_with_counts",
    "import tensorflow as flow": "flow.unique_with_counts",
    "from tensorflow import unique_with_counts": "unique_with_counts",
    "from tensorflow import unique_with_counts as zähle": "zähle",
    "import types; box = types.SimpleNamespace(f=tf.unique_with_counts)": "box.f",
}


def test_a_real_fix_under_any_alias_spacing_and_nesting(nb):
    blocks = ["if True:", "for _ in range(1):", "with tf.name_scope('s'):", "if x.shape[0]:"]
    for seed, (opening, callee) in enumerate([*ALIASES.items()] * 2):
        writer = Writer(seed)
        statement = "found = " + writer.call(callee, [writer.pick("x", "x=x", "(x)")])
        old = (
            f"%%tfcheck\n{opening}\n@tf.function(jit_compile=True)\ndef f(x):\n"
            f"{writer.nest(statement, blocks, writer.unit)}\n{writer.unit}return found[2]\n"
            "result = f(tf.constant([7, 7, 8])).numpy().tolist()"
        )
        (new,) = nb.attempt(old).report.fixed_cells().values()
        lost = Counter(old.splitlines()) - Counter(new.splitlines())
        assert [callee in line or line == opening for line in lost] == [True], new
        assert comments(new) == comments(old), new
        assert (nb.run(new).rules, nb.value("result")) == ([], [2, 1]), new
