"""Cuts a large photo into tiles, and joins their detections."""
