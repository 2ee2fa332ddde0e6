"""Decides whether a frame can be decoded, and explains why not.

- `verdict` chooses the most usual reading that passed the proofs, or refuses the frame.
- `hints` holds the checks whose result depends on the picture.
- `refusals` writes the error message. It uses `fixes` to find a change that works, and `mismatch` to explain shapes.
- `notes` writes the log messages of `decode`.
- `report` collects what `inspect` prints, and `axes` describes each tensor's axes for it.
"""
