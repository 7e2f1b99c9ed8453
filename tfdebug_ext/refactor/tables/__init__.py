"""Tables of calls, and of what takes their place."""
