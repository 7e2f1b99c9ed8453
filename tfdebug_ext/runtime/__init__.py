"""All that touches live TensorFlow and Keras objects. The only home of their private APIs."""
