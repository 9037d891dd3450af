"""Makes a trained model smaller and faster: edits, recovery, quantization and the search."""
