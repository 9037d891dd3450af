"""Tasks whose answer is one score for each label."""
