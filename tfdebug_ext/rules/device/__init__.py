"""What fails or differs on a GPU."""
