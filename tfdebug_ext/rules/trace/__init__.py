"""Mistakes made while a function is traced."""
