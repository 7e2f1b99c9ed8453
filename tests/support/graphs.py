"""Graphs made by hand, and ways to read a picture, for the tests of views."""

from xml.etree import ElementTree

from tfdebug_ext.model.graph import Graph, Node, Port, TensorType
from tfdebug_ext.model.report import Report
from tfdebug_ext.views.explorer import Explorer
from tfdebug_ext.views.labels import title_of
from tfdebug_ext.views.picture import render_all

TENSOR = (TensorType("float32", (None, 3)),)


def chain(names):
    nodes = [Node("x", "Placeholder", (), TENSOR)]
    for name in names:
        nodes.append(Node(name, "Relu", (Port(nodes[-1].name, 0),), TENSOR))
    return Graph(1, "f", tuple(nodes), ("x",), (Port(nodes[-1].name, 0),))


def picture_of(drawing):
    """The first picture of a report that has only this drawing."""
    return render_all(Report(None, "", drawings=(drawing,)))[0]


def groups(svg, kind):
    """The words of each node, edge or cluster of a picture."""
    found = ElementTree.fromstring(svg).iterfind(".//{*}g")
    return [
        " ".join(label.text.strip() for label in group.iterfind("{*}text"))
        for group in found
        if kind in group.get("class", "").split()
    ]


class Tour:
    """An explorer that is steered by the titles of its boxes."""

    def __init__(self, drawing, grouping="statement"):
        self.explorer = Explorer(drawing, grouping)
        self.folding = self.explorer.start()

    def shown(self):
        return [*self.folding.view(self.explorer.outline).walk()][1:]

    def titles(self):
        return [title_of(shown) for shown in self.shown()]

    def box(self, start):
        return next(s.members[0] for s in self.shown() if title_of(s).startswith(start))

    def open(self, start):
        """Returns the titles of the boxes that this brings to light."""
        before = {shown.members[0] for shown in self.shown()}
        self.folding = self.explorer.open(self.folding, self.explorer.id_of(self.box(start)))
        return [title_of(shown) for shown in self.shown() if shown.members[0] not in before]

    def words(self, kind, rows=()):
        return groups(self.explorer.view(self.folding, rows).svg, kind)
