"""A folder of .npz frames over Dask workers: python dask_folder.py FOLDER MODEL [SCHEDULER]

A Decoder pickles, and each worker opens its own device. Without a scheduler, two workers start on this machine.
"""

import json
import sys
from pathlib import Path

import numpy as np
from dask.distributed import Client

from detectpp import Decoder


def decode(file: Path, decoder: Decoder) -> list[dict[str, object]]:
    with np.load(file) as frame:
        return [{"source": file.name, **found.to_dict()} for found in decoder(frame)]


if __name__ == "__main__":
    folder, model, *scheduler = sys.argv[1:]
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(*scheduler, **({} if scheduler else local)) as client:
        frames = client.map(decode, sorted(Path(folder).absolute().glob("*.npz")), decoder=Decoder(model))
        for images in client.gather(frames):
            print(*map(json.dumps, images), sep="\n")
