"""Finds the model file that reproduces a framework's own detections (the answer) from a few frames.

`search` runs the steps. `matching` finds each detection's row by its score, which no box parameter affects. It tries
the presets, and then the `probes`. `solving` then finds the boxes' `grids`, `formulas` and `anchors`. `trials` finds
the resize rule, and `selection` the thresholds and NMS. `confirming` checks the file with the ordinary `Decoder`.
"""
