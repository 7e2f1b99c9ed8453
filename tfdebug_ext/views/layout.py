"""Lays a DOT graph out as SVG.

It happens in a child process, because Graphviz holds the GIL throughout, cannot be interrupted,
and prints font warnings.
"""

from __future__ import annotations

import subprocess
import sys

TIMEOUT_SECONDS = 20.0
_CHILD = """
import sys
sys.path[:] = sys.argv[1:]
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


class LayoutError(Exception):
    """No picture could be made."""


def to_svg(dot: str) -> str:
    command = [sys.executable, "-P", "-X", "utf8", "-c", _CHILD, *filter(None, sys.path)]
    try:
        done = subprocess.run(
            command, input=dot.encode(), capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz took more than {TIMEOUT_SECONDS:g} seconds") from None
    except OSError as error:
        raise LayoutError(f"Graphviz could not start: {error}") from None
    svg = done.stdout.decode()
    if done.returncode or "<svg" not in svg:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed: {last}")
    return svg[svg.index("<svg") :]
