"""Saves and restores the kernel's state, and changes objects that are already built."""
