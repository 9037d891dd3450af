"""A Keras model as frozen data: reading it, working out its shapes, and building it again."""
