"""Tensors, detections and pictures, in and out. Nothing here knows a device or a model."""
