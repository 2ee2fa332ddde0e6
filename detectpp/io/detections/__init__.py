"""Reads and writes detections: JSON, CSV, COCO, YOLO text and `.npy`."""
