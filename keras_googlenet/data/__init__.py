"""Turns a folder or a TFDS set into `tf.data` pipelines."""
