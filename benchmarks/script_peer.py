"""A script that does what the command does for YOLOv8: python script_peer.py INPUT [FORMAT] [OUTPUT] [PHOTOS] [SCORE]

The input is a folder or a file, or - for a pipe. The format is jsonl, json, coco, yolo, csv or jpg.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from numpy_peer import class_rows


def frames(source: str) -> Iterator[tuple[str, Any]]:
    if source == "-":
        pipe: Any = type("Pipe", (), {"read": sys.stdin.buffer.read})
        while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
            yield "", np.lib.format.read_array(pipe)
    else:
        files = sorted(Path(source).glob("*.npy")) or [Path(source)]
        yield from ((file.stem, np.load(file)) for file in files)


def main(source: str, form: str = "jsonl", output: str = "", photos: str = "", least_score: str = "0.25") -> None:
    rows: list[Any] = []
    for number, (name, x) in enumerate(frames(source)):
        found = list(zip(*(part.tolist() for part in class_rows(x[0], float(least_score))), strict=True))
        if form in ("jsonl", "json"):
            record = {"detections": [{"box": box, "score": score, "class_id": at} for box, score, at in found]}
            print(json.dumps(record), flush=True) if form == "jsonl" else rows.append(record)
        elif form == "coco":
            rows += [
                {"image_id": number, "category_id": at, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
                for (x1, y1, x2, y2), score, at in found
            ]
        elif form == "csv":
            print(*(",".join(map(str, [name, at, score, *box])) for box, score, at in found), sep="\n")
        elif form == "yolo":
            side = (x.shape[2] / 21) ** 0.5 * 32
            lines = [(at, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for (x1, y1, x2, y2), _, at in found]
            text = "".join(f"{at} {' '.join(f'{v / side:.6f}' for v in box)}\n" for at, *box in lines)
            Path(output, f"{name}.txt").write_text(text)
        else:
            photo = cv2.imread(f"{photos}/{name}.jpg")
            for box, score, at in found:
                x1, y1, x2, y2 = map(round, box)
                cv2.rectangle(photo, (x1, y1), (x2, y2), (0, 255, 0), 2)
                cv2.putText(photo, f"{at} {score:.2f}", (x1, y1 - 4), 0, 0.5, (0, 255, 0), 1, cv2.LINE_AA)
            cv2.imwrite(f"{output}/{name}.jpg", photo)
    if rows:
        print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
