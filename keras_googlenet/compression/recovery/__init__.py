"""Wins back what an edit has lost."""
