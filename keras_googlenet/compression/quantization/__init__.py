"""Prepares weights and activations for int8, and for a smaller download."""
