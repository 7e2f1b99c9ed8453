from support.text import Cells, refused

from tfdebug_ext.refactor import normalize


def test_what_a_statement_evaluates_first_stays_first():
    cells = Cells("y = next(rows) + np.sum(w) * next(columns)\n")
    normalize.name(cells.patch, cells.node("next(columns)"), "column")
    cells.gives("next_2 = next(rows)\ncolumn = next(columns)\ny = next_2 + np.sum(w) * column\n")


def test_only_an_expression_with_an_effect_is_named_to_be_used_twice():
    cells = Cells("y = f(a + 1, np.random.rand())\n")
    pure, drawn = cells.node("y =").value.args
    assert not normalize.once(cells.patch, pure).isidentifier()
    assert normalize.once(cells.patch, drawn, "noise") == "noise"
    cells.gives("noise = np.random.rand()\ny = f(a + 1, noise)\n")


def test_a_lambda_becomes_a_function():
    cells = Cells("rows = data.map(lambda x, k=2: abs(x) * k)\n")
    normalize.name(cells.patch, cells.node("abs(x)"), "size")
    cells.gives("""
        def function(x, k=2):
            size = abs(x)
            return size * k

        rows = data.map(function)
    """)


def test_a_comprehension_becomes_a_loop():
    cells = Cells("def f(rows):\n    return sum([abs(x) + 1 for r in rows for x in r if x])\n")
    normalize.name(cells.patch, cells.node("abs(x)"), "size")
    cells.gives("""
        def f(rows):
            items = []
            for r in rows:
                for x in r:
                    if x:
                        size = abs(x)
                        items.append(size + 1)
            return sum(items)
    """)


def test_a_comprehension_whose_variable_would_leak_is_not_opened():
    cells = Cells("def f(x, rows):\n    return [abs(x) for x in rows], x\n")
    with refused("`x` means something else"):
        normalize.name(cells.patch, cells.node("abs(x)"), "size")


def test_what_may_be_skipped_is_not_named():
    cells = Cells("y = a and f(a)\n")
    with refused("part of a condition"):
        normalize.name(cells.patch, cells.node("f(a)"), "value")
