"""A notebook debugger for `tf.function`. Importing it does not import TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfdebug_ext.model.report import Report

__all__ = ["Report", "last_report", "load_ipython_extension", "unload_ipython_extension"]


def last_report() -> Report | None:
    """The newest report, or None if no cell has been checked."""
    from tfdebug_ext.notebook import session

    return session.last_report()


def load_ipython_extension(shell: Any) -> None:
    from tfdebug_ext.notebook import magics

    magics.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from tfdebug_ext.notebook import magics

    magics.unload(shell)


def __getattr__(name: str) -> Any:
    # Training jobs import `tfdebug_ext.ops`, and should not pay for the debugger.
    if name == "Report":
        from tfdebug_ext.model.report import Report

        return Report
    if name in ("ops", "layers"):
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
