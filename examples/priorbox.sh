#!/bin/sh
# An SSD face detector's priors, a layer at a time, piped in to decode its tensors.
set -eu
here=$(dirname "$0")

layer() {
    detectpp priorbox --input-size 320x240 --variances 0.1,0.1,0.2,0.2 --feature-size "$1" --step "$2" --min-sizes "$3"
}
{
    layer 40x30 8 10,16,24
    layer 20x15 16 32,48
    layer 10x8 32 64,96
    layer 5x4 64 128,192,256
} | detectpp decode "$here/data/ssd-face" --model ssd --priors - --score 0.5 --iou 0.3 \
    --image "$here/data/astronaut.png" -o face.png -o -
