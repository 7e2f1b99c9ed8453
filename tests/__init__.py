"""A regular package, since IPython 7 puts another one called `tests` on the path."""
