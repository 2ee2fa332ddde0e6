"""Freezes what detectpp 0.2.0 answered. Run it with that release and its `tests` folder on the path, and no other.

`version2/` holds the release's presets, unchanged, and files named `own-*` that use the keys whose meaning has changed
since. `version2.npz` gets a frame for each file's first raw export and its first decoded one, with the boxes.
"""

from pathlib import Path

import numpy as np

import detectpp

HERE = Path(__file__).parent
PHOTO = (333, 500)
SIZE = (64, 96)


def options(name, size):
    """The keywords for `Decoder`. The photo does not fill the input, so `pad` needs to be told its size there."""
    given = {"input_size": size}
    if name in ("faster-rcnn", "fcos", "retinanet", "yunet"):
        given["resized_size"] = (size[0] - 4, size[1] - 6)
    return given | ({"resize": "letterbox"} if name == "decoded" else {})


def main():
    import encoder
    from detectpp.decoding.slots import field_group_choices
    from detectpp.models.load import load_model
    from released.make import columns

    assert detectpp.__version__ == "0.2.0"
    stored = {}
    for file in sorted((HERE / "version2").iterdir()):
        spec = load_model(file, {})
        if file.stem == "ssd":  # which has no priors of its own
            continue
        size = spec.input_size if file.stem.startswith("ssd") else SIZE
        objects = encoder.scene(size, 1 if len(spec.labels.names if spec.labels else "abc") < 3 else 2, count=5)
        objects.class_ids += spec.score.background == 0
        is_one_to_one = spec.selection.nms == "none" or (spec.selection.end_to_end and spec.box.bins > 1)
        for export in {export.decoded: export for export in reversed(spec.exports)}.values():
            fires = 1 if (is_one_to_one and not export.decoded) or spec.selection.nms == "none" else 5
            layout, normalized = next(field_group_choices(spec, export)), bool(export.normalized)
            tensors = encoder.encode(spec, export, layout, objects, normalized=normalized, fires=fires)
            for name, tensor in tensors.items():
                if tensor.dtype.kind == "f":  # rounded, to take less room
                    tensors[name] = (tensor if export.decoded else np.round(tensor * 16) / 16).astype(np.float16)
            (found,) = detectpp.Decoder(file, device="numpy", **options(file.stem, size))(tensors, PHOTO)
            case = f"{file.stem}/{export.name}"
            stored |= {f"{case}/tensors/{name}": tensor for name, tensor in tensors.items()}
            stored |= {f"{case}/input_size": np.array(size), f"{case}/answer": columns(found)}
    np.savez_compressed(HERE / "version2.npz", **stored)


if __name__ == "__main__":
    main()
