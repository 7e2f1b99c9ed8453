"""Builds the trace from a recording, and answers the rules' questions in plain data."""
