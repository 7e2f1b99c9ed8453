"""Frozen plain data: what was recorded, what was found, and how to fix it."""
