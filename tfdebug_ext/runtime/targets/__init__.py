"""XLA, the GPU and tfcompile, and the worker process that compiles for them."""
