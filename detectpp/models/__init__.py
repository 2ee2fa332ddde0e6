"""Detector families as data, and how a frame's tensors are matched to one.

`model` has the keys, which `load` reads from presets, model files and `cfg`. `forms` matches shapes, through
`maps`, `rows` and `ssd`. `reading` settles what only the values can tell.
"""
