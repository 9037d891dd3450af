"""Runs exported models. Nothing here imports TensorFlow, so it installs on small devices."""
