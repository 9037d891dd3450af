"""What differs between one label a photo and several."""
