"""What every layer shares: errors, safe files, labels and `ModelSpec`. It needs no TensorFlow."""
