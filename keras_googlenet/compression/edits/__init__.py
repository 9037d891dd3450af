"""Functions from one graph to another, and what they need to know about it."""
