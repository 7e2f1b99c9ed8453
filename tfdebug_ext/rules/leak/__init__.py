"""Graph tensors that outlive their graph."""
