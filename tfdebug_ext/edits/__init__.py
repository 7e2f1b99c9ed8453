"""Reads the user's cells, and rewrites the smallest span that will do."""
