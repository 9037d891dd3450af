"""Decodes photos, and frames them for a model. It needs no TensorFlow."""
