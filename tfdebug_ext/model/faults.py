"""How a bug of ours is told. It never breaks the user's cell."""

from __future__ import annotations

import logging


def own_fault(error: Exception) -> str:
    """Words for a note. The traceback goes to the `tfdebug_ext` logger, at debug level."""
    logging.getLogger("tfdebug_ext").debug("tfcheck fault", exc_info=error)
    return f"a fault in tfcheck ({error!r:.200})"
