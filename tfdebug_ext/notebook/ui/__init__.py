"""What the notebook shows: output, buttons, the graph widget, and answers to the panel."""
