import pytest
from support.text import Cells

from tfdebug_ext.analysis import dataflow, flow, scopes, syntax


@pytest.mark.parametrize(
    ("text", "free"),
    [
        ("def f(v, rate=rate):\n    return v * rate", {"rate"}),
        ("def f(*args, **options):\n    return g(*args, **options)", {"g"}),
        ("def f(x):\n    def g(y):\n        return x + y + z\n    return g", {"z"}),
        ("def f():\n    return [a for a in b if a > c]", {"b", "c"}),
        ("def f():\n    [a for a in b]\n    return a", {"a", "b"}),
        ("def f():\n    global n\n    n += 1", {"n"}),
        ("def f():\n    import m.k\n    with m.k() as (a, b):\n        return a + b", set()),
        (
            "def f():\n    class C:\n        a = 1\n        def g(self):\n            return a",
            {"a"},
        ),
        ("@wrap(k)\ndef f(x: T = lambda y: y + z): ...", {"wrap", "k", "T", "z"}),
        ("def f():\n    [(n := a) for a in b]\n    return n", {"b"}),
        ("def f():\n    try: ...\n    except E as e: return e", {"E"}),
        ('def f(a):\n    s = """\nx"""\n    return f"{a}{s}{b}"', {"b"}),
    ],
)
def test_free_names(text, free):
    assert scopes.free_names(Cells(text).node("def f")) == free


def test_a_nonlocal_name_is_the_outer_functions_variable():
    cells = Cells("def f():\n    n = 0\n    def g():\n        nonlocal n\n        n += 1\n")
    assert scopes.variable_of(cells.node("n", 1)).scope is cells.node("def f")


def reaching_values(*texts):
    cells = Cells(*texts)
    found = dataflow.reaching(cells.program, "a", cells.node("use(a)"))
    values = (syntax.literal(syntax.assigned_value(node)) for node in found.definitions)
    return list(values), found.may_be_unbound


@pytest.mark.parametrize(
    ("text", "values", "may_be_unbound"),
    [
        ("a = 1\na = 2\nuse(a)", [2], False),
        ("if c:\n    a = 1\nuse(a)", [1], True),
        ("a = 1\nif c:\n    a = 2\nelse:\n    a = 3\nuse(a)", [2, 3], False),
        ("a = 1\nwhile c:\n    use(a)\n    a = 2", [1, 2], False),
        ("a = 1\nfor i in c:\n    use(a)\n    a = 2\n    break", [1], False),
        ("a = 1\nfor i in c:\n    a = 2\nuse(a)", [1, 2], False),
        ("a = 1\ntry:\n    a = 2\n    g()\nexcept E:\n    use(a)", [1, 2], False),
        ("def f():\n    a = 1\n    if c:\n        a = 2\n        return\n    use(a)", [1], False),
        ("def f():\n    use(a)\na = 1\nf()\na = 2", [1, 2], False),
        ("def f():\n    global a\n    a = 1\na = 2\nf()\nuse(a)", [1, 2], False),
        ("a, b = 1, 2\nc and (a := 3)\nuse(a)", [1, 3], False),
    ],
)
def test_reaching_definitions(text, values, may_be_unbound):
    assert reaching_values(text) == (values, may_be_unbound)


def test_definitions_reach_from_the_newest_earlier_cell_that_is_sure_to_bind():
    assert reaching_values("a = 0", "a = 1", "if c:\n    a = 2", "use(a)") == ([1, 2], False)


def test_live_in_and_live_out():
    cells = Cells("""
        def f(x, n):
            total = 0
            for i in range(n):
                scaled = x * i
                spare = scaled
                total = total + scaled
                last = i
            return last
    """)
    body = cells.node("for i").body
    assert dataflow.live_in(body) == {"x", "i", "total"}
    assert dataflow.live_out(cells.program, body) == {"total", "last"}


def test_slices_follow_names_and_attributes():
    cells = Cells("""
        def f(self, x, y):
            a = x + 1
            b = y + 1
            self.c = a * 2
            d = self.c
            return d
    """)
    backward = dataflow.backward_slice(cells.program, cells.node("return"))
    assert [statement.lineno for statement in backward] == [2, 4, 5, 6]
    forward = dataflow.forward_slice(cells.program, cells.node("x"))
    assert [statement.lineno for statement in forward] == [2, 4, 5, 6]


def test_order_comes_from_control_flow_and_not_from_line_numbers():
    cells = Cells("for i in c:\n    if p:\n        a()\n    else:\n        b()\n    d()\n")
    a, b, d, p = map(cells.node, ("a()", "b()", "d()", "p"))
    assert flow.can_precede(d, a)
    assert flow.dominates(p, d)
    assert not flow.dominates(a, d)
    assert flow.runs_once(d, cells.node("for"))
    assert not flow.runs_once(b, cells.node("for"))


def test_a_continue_keeps_a_statement_from_running_on_each_pass():
    cells = Cells("for i in c:\n    if p:\n        continue\n    d()\n")
    assert not flow.runs_once(cells.node("d()"), cells.node("for"))
    assert list(flow.jumps_out(cells.node("for").body)) == [cells.node("continue")]
    assert not list(flow.jumps_out([cells.node("for")]))


def test_replaced_cells_are_left_out_unless_later_ones_need_them():
    first, second = "def f(): pass\nrate = 1", "def f(): return 2"
    cells = Cells(first, second, "y = f() * rate", "def f(): return 3", "y = f() * rate  # again")
    assert [syntax.source_of(tree).cell for tree in cells.program.trees] == [1, 4, 5]


def test_a_replaced_cell_is_not_parsed_again_by_later_checks():
    texts = [f"def f(): return {number}" for number in range(50)]
    assert len(Cells(*texts).program.trees) == 1
    syntax.forget()
    assert len(Cells(*texts).program.trees) == 1
    assert syntax.tree_of.cache_info().misses == 1


def test_a_jump_in_the_else_of_a_loop_leaves_the_loop_around_it():
    cells = Cells("for i in a:\n    for j in b:\n        continue\n    else:\n        break")
    assert list(flow.jumps_out(cells.node("for i").body)) == [cells.node("break")]
