"""Networks in the Keras functional API, their pretrained weights and their cost."""
