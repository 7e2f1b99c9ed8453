"""Graphs made by hand, for the tests of views."""

from tfdebug_ext.model.graph import Graph, Node, Port, TensorType

TENSOR = (TensorType("float32", (None, 3)),)


def chain(names):
    nodes = [Node("x", "Placeholder", (), TENSOR)]
    for name in names:
        nodes.append(Node(name, "Relu", (Port(nodes[-1].name, 0),), TENSOR))
    return Graph(1, "f", tuple(nodes), ("x",), (Port(nodes[-1].name, 0),))
