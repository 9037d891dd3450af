"""Lists, checks and splits labelled photos. Only TFDS needs TensorFlow."""
