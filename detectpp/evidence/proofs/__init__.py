"""Proofs: checks whose result does not depend on the picture, so that one frame can rule a reading out.

Each takes a reading and its sample. It returns a `Finding` if the values contradict the reading, and otherwise None.
Beside each limit is the value that real detectors give. Random and hand-made tensors must decode as they would in a
framework, so a check that relies on how trained networks behave runs only if `Sample.is_smooth`.
"""
