"""What holding a function's calls against a replay can come to: a verdict, or why there is none."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.runtime.graphs import errors


class Unknown(Exception):
    """Its text says why there is no comparison."""


class Rounding(Unknown):
    """The results differ, but no further than rounding can take them."""


class Raises(Unknown):
    """A CPU kernel refuses what one of the original's ops is given."""

    def __init__(self, op: Any, error: Exception) -> None:
        super().__init__(f"the original raises on these inputs ({errors.gist(error):.150})")
        self.op, self.error = op, error


class Verdict(NamedTuple):
    comparison: Comparison
    has_noise: bool = False
    """Some variables differ by rounding alone, as when Adam follows a gradient of noise."""
