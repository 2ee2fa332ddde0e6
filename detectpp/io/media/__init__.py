"""Reads photos and video, and pairs frames with their photos."""
