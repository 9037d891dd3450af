"""Recipes, fitting, checkpoints and distribution."""
