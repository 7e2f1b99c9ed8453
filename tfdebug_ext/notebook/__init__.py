"""The magics, the cells' sources, the buttons, and applying and undoing fixes."""
