"""Runs and times exported models. It needs no TensorFlow, so it installs on small devices."""
