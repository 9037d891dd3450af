"""Runs R-CNN: proposes regions, classifies each, and suppresses overlaps."""
