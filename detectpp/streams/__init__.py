"""Cuts input files and pipes into frames, and pairs frames with their ROIs or stored detections."""
