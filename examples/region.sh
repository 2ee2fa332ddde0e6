#!/bin/sh
# YOLO heads to a picture through pipes: the region layer alone, then boxes, a stricter NMS, and drawing.
set -eu
here=$(dirname "$0")
model=$here/models/yolo-fastest.toml photo=$here/data/astronaut.png

detectpp region "$here/data/yolo-fastest" --model "$model" --activations |
    detectpp region - --model "$model" --image "$photo" |
    detectpp nms - --iou 0.3 --agnostic |
    detectpp draw - --image "$photo" -o person.png -o -
