import pytest
from support.graphs import chain

from tfdebug_ext.model.graph import Drawing
from tfdebug_ext.views import explorer
from tfdebug_ext.views.explorer import Explorer


@pytest.fixture(params=["scoped", "flat"])
def large(request):
    scope = "block{0}/layer{1}/" if request.param == "scoped" else ""
    names = [scope.format(i // 1000, i // 50) + f"op{i}" for i in range(3000)]
    return Explorer(Drawing("f", chain(names)))


def test_opening_boxes_always_leads_down_to_an_op(large):
    folding, wanted = large.start(), large.search("op1234")[0]

    def holder():
        parts = large.view(folding).parts
        closed = (part for part in parts if part.state != "open")
        return next(p for p in closed if set(large.members(p.id)) & set(wanted.upward()))

    for _ in range(8):
        if (part := holder()).state == "op":
            break
        folding = large.load(large.dump(large.open(folding, part.id)))
    assert (part.state, part.id) == ("op", large.id_of(wanted))


def test_a_view_stays_small_however_much_is_revealed(large, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_BOXES", 40)
    folding = large.start()
    for box in large.search("op")[::50]:
        folding = large.reveal(folding, box)
    view = large.view(folding)
    assert sum(part.state != "open" for part in view.parts) <= 40
    assert f'id="{large.id_of(box)}"' in view.svg
