"""A notebook debugger for `tf.function`."""
