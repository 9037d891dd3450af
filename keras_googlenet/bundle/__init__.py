"""The main job, and opening and publishing its results."""
