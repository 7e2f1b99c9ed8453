"""From a trace to findings and their fixes.

A rule is a module with `check(trace, probe)`. It is named for its file, and its docstring is its
page in the manual; the examples in that docstring are also its tests.
"""
