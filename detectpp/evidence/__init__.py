"""Works out how to read a frame's tensors, from facts and proofs.

- `facts` lists the choices that the model and the shapes allow, and ranks readings from usual to rare.
- `sample` gives the checks access to the values of one image.
- `proofs` and `grids` rule out the readings that the values contradict. They report a `Finding` from `findings`.
- `resolve` runs every possible reading through those checks.
- `identity` decides whether the values identify a model that the caller did not name.
- `agreement` measures whether neighbouring cells predict the same box, for `identity` and for the hints.
- `settled` builds the spot checks that let later frames reuse a cached reading.
"""
