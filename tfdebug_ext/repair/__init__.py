"""Plans a fix, applies it to the kernel, verifies the outcome, and takes it back."""
