"""Trains and exports R-CNN, by the ordinary job on data sets that it derives from the boxes."""
