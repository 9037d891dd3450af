"""Finds and labels each object in a photo.

A photo's marks are a row for each object: its corners as shares of the photo, its label's index,
and whether it is ordinary, ignored or a crowd. Its answer is as in `inference/boxes.py`.
"""
