"""Writes TFLite files and SavedModels, and checks what was written."""
