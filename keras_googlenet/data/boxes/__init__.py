"""Reads photos with labelled boxes, in the forms that labelling tools save."""
