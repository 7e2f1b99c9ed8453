"""The magics, `check()`, and the sources of the cells."""
