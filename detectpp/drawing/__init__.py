"""Draws boxes, labels, keypoints and masks on a photo."""
