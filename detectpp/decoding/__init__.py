"""Turns a model and a frame's shapes into the work for a device. Nothing here chooses a reading by its values.

In the order in which a frame passes through them:

1. `frame` holds the tensors, `declared` matches them with the export's file, and `unpack` pads variable-length lists.
2. `bind` finds every `Binding`: a way in which the shapes could be one of the model's exports. It uses `bind_levels`,
   `bind_rows`, `axis_orders`, `slots` and `pyramids`.
3. `reading` adds the choices that the shapes leave open, and makes a `DecodePlan`, with `priors`, `classes` and
   `quant`. `pinned` takes those choices from a pinned model file, which `pinning` writes.
4. `results` runs the plan and maps the boxes to the photo. `masks` and `taps` make instance masks.
"""
