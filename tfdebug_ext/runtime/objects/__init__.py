"""Walks over the user's objects, and descriptions of them. None runs the user's code."""
