import pytest
from support.text import Cells, refused

from tfdebug_ext.analysis import syntax
from tfdebug_ext.refactor import extract


def region(cells, first, last=None):
    start, end = (syntax.statement_of(cells.node(text)) for text in (first, last or first))
    block = syntax.siblings(start)
    return block[block.index(start) : block.index(end) + 1]


def test_a_nested_function_takes_only_what_it_rebinds():
    cells = Cells("""
        def f(x, scale, *rest, **options):
            n = 2
            # Squash.
            x = g(x * scale, *rest, **options)  # in place
            unused = x + n
            y = x + 1
            return x, y
    """)
    extract.extract(cells.patch, region(cells, "x = g", "y ="), "part", "tf.function")
    cells.gives("""
        def f(x, scale, *rest, **options):
            n = 2

            @tf.function
            def part(x):
                # Squash.
                x = g(x * scale, *rest, **options)  # in place
                unused = x + n
                y = x + 1
                return x, y

            x, y = part(x)
            return x, y
    """)


def test_a_name_that_may_keep_its_value_is_passed_in():
    cells = Cells("def f(x, y):\n    if x:\n        y = 1\n    return y\n")
    assert extract.interface(cells.program, region(cells, "if x")) == (["y"], ["y"], False)


def test_a_region_that_always_returns_and_calls_super():
    cells = Cells("""
        class Child(Base):
            def call(self, x):
                if x:
                    return super().call(x)
                return x
    """)
    extract.extract(cells.patch, region(cells, "if x", "return x"), "part")
    cells.gives("""
        class Child(Base):
            def call(self, x):
                parent = super()

                def part():
                    if x:
                        return parent.call(x)
                    return x

                return part()
    """)


def test_above_a_loop_it_is_given_what_the_loop_changes():
    cells = Cells("""
        w = 1
        for x in batches:
            with Tape() as tape:
                y = x * w
            slope = tape.gradient(y, w)
            bend = tape.gradient(slope, w)
            print(bend)
    """)
    found = extract.with_uses(cells.program, cells.node("with"), cells.node("slope ="))
    extract.extract(cells.patch, found, "traced", "tf.function", above=cells.node("for x"))
    cells.gives("""
        w = 1
        @tf.function
        def traced(x):
            with Tape() as tape:
                y = x * w
            slope = tape.gradient(y, w)
            bend = tape.gradient(slope, w)
            return bend, slope, y

        for x in batches:
            bend, slope, y = traced(x)
            print(bend)
    """)


def test_above_a_method_it_is_a_method():
    cells = Cells("""
        class Child(Base):
            def call(me, x, **options):
                y = super().call(x, **options) * me.scale
                print(y)
    """)
    extract.extract(cells.patch, region(cells, "y ="), "part", above=cells.node("def call"))
    cells.gives("""
        class Child(Base):
            def part(me, options, x):
                y = super().call(x, **options) * me.scale
                return y

            def call(me, x, **options):
                y = me.part(options, x)
                print(y)
    """)


def test_a_deferred_statement_follows_the_call():
    cells = Cells("""
        def f(x):
            y = x + 1
            tf.print(y)  # watch it
            return y * 2
    """)
    deferred = region(cells, "tf.print(y)")
    extract.extract(cells.patch, region(cells, "y =", "return"), "part", deferred=deferred)
    cells.gives("""
        def f(x):
            def part():
                y = x + 1
                return y * 2, y

            result, y = part()
            tf.print(y)  # watch it
            return result
    """)


def test_a_statement_cannot_wait_if_what_it_reads_changes():
    cells = Cells("def f(x):\n    y = x\n    show(y)\n    y = 2\n    return y\n")
    with refused("`y` changes after line 3"):
        extract.deferred_reads(region(cells, "y = x", "return"), region(cells, "show(y)"))


def test_a_mapped_function():
    cells = Cells("""
        def f(x, y, scale):
            scale = 2 * scale
            loss = scale * (x - y)
            return slope(loss)
    """)
    forward = region(cells, "scale =", "loss =")
    call = extract.extract_mapped(cells.patch, forward, ["x", "y"], "slope(loss)", "one")
    cells.patch.replace(cells.node("slope(loss)"), call)
    cells.gives("""
        def f(x, y, scale):
            def one(example, scale=scale):
                x, y = (part[None] for part in example)
                scale = 2 * scale
                loss = scale * (x - y)
                return slope(loss)

            return tf.vectorized_map(one, (x, y))
    """)


def test_a_mapped_function_keeps_nothing_for_later_code():
    cells = Cells("def f(x):\n    loss = x\n    g = slope(loss)\n    return g, loss\n")
    with refused("line 4 needs `loss` for the whole batch"):
        extract.extract_mapped(cells.patch, region(cells, "loss ="), ["x"], "loss", "one")


@pytest.mark.parametrize(
    ("body", "first", "last", "reason"),
    [
        ("if x:\n        return 1\n    y = 2", "if x", None, "leaves the code early"),
        ("for i in x:\n        y = i\n        break", "y = i", "break", "leaves the code early"),
        ("y = yield x", "y =", None, "pauses"),
        ("global y\n    y = x", "y = x", None, "belongs to an outer scope"),
        ("g = lambda: x\n    x = 2\n    y = g()", "x = 2", "y =", "shares `x`"),
        ("y = 1\n    g = lambda: y\n    y = 2\n    g()", "y = 1", "g =", "shares `y`"),
        ("if x:\n        y = 1\n    y += 1", "y +=", None, "`y` may have no value"),
        ("del x", "del", None, "`x` is deleted"),
        ("n = 3\n    return n", "n =", None, "only tensors can leave"),
        ("with x as tape:\n        pass\n    del tape", "with", None, "only tensors can leave"),
    ],
)
def test_refusals(body, first, last, reason):
    cells = Cells(f"def f(x):\n    {body}\n")
    with refused(reason):
        extract.extract(cells.patch, region(cells, first, last), "part", "tf.function")
