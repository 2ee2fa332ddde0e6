"""From an ONNX Runtime session to boxes: python onnx_runtime.py yolov8n.onnx photo.jpg"""

import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from detectpp import Decoder

session = onnxruntime.InferenceSession(sys.argv[1])
(feed,) = session.get_inputs()
height, width = feed.shape[2:]
photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")
pixels = np.asarray(photo.resize((width, height)), np.float32).transpose(2, 0, 1)[None] / 255

decoder = Decoder("yolov8", input_size=(height, width), resize="stretch")
(found,) = decoder(session.run(None, {feed.name: pixels}), image_size=(photo.height, photo.width))
for label, score, box in zip(found.labels, found.scores, found.xyxy, strict=True):
    print(label, f"{score:.2f}", box.round().tolist())
