"""tf.data: a pass over a dataset that can be resumed anywhere, and that names its records."""
