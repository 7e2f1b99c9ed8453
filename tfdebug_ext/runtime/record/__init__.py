"""The hooks into TensorFlow and Keras, and the records that they keep."""
