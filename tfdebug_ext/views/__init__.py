"""A report as text, as HTML and as a picture."""
