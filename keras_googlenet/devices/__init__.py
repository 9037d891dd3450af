"""Measures a `.tflite` on a phone."""
