"""Make the vectors of the named presets, or of all: `python -m makers [PRESET ...]`."""

import sys

import torch

from . import darknet, dense, faces, lists, ssd, stand_ins, torchvision_models, transformer, ultralytics_models, yolo

MAKERS = {}
for module in (darknet, dense, faces, lists, ssd, torchvision_models, transformer, ultralytics_models, yolo):
    MAKERS |= module.MAKERS

if __name__ == "__main__":
    sys.meta_path.append(stand_ins.UnusedModule)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in sys.argv[1:] or MAKERS:
        MAKERS[name](name)
