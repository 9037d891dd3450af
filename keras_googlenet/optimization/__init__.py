"""Rewrites a trained model into a faster one: passes over one small graph, and the search."""
