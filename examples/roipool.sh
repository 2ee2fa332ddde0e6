#!/bin/sh
# Detections as regions of interest. They are in the photo's pixels, and roipool maps them back to the input.
# The map here is only the detector's own stride-16 head, standing in for a backbone's features.
set -eu
here=$(dirname "$0")
heads=$here/data/yolo-fastest

detectpp region "$heads" --model "$here/models/yolo-fastest.toml" --image "$here/data/astronaut.png" |
    detectpp roipool "$heads/head1.npy" - --mode align --output-size 7 --spatial-scale 1/16 -o features.npy
