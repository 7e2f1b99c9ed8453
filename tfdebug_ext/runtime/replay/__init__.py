"""Runs recorded calls again on copies, and compares the results."""
