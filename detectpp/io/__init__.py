"""Reads and writes tensors, detections, photos and video. Nothing here knows about devices or models."""
