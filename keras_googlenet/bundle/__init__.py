"""The main job, opening a model of any kind, and the report."""
