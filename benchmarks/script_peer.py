"""A hand-written script that does what the command does for YOLOv8.

Usage: python script_peer.py INPUT [FORMAT] [OUTPUT] [PHOTOS] [SCORE]

The input is a folder, a file, or - for a pipe. The format is jsonl, json, coco, yolo, csv or jpg.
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
    """Yield each frame's name and tensor."""
    if source == "-":
        pipe: Any = type("Pipe", (), {"read": sys.stdin.buffer.read})
        while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
            yield "", np.lib.format.read_array(pipe)
    else:
        files = sorted(Path(source).glob("*.npy")) or [Path(source)]
        yield from ((file.stem, np.load(file)) for file in files)


def main(source: str, form: str = "jsonl", output: str = "", photos: str = "", min_score: str = "0.25") -> None:
    rows: list[Any] = []
    for number, (name, x) in enumerate(frames(source)):
        detections = list(zip(*(part.tolist() for part in class_rows(x[0], float(min_score))), strict=True))
        if form in ("jsonl", "json"):
            record = {
                "detections": [
                    {"box": box, "score": score, "class_id": class_id} for box, score, class_id in detections
                ]
            }
            print(json.dumps(record), flush=True) if form == "jsonl" else rows.append(record)
        elif form == "coco":
            rows += [
                {"image_id": number, "category_id": class_id, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
                for (x1, y1, x2, y2), score, class_id in detections
            ]
        elif form == "csv":
            print(*(",".join(map(str, [name, class_id, score, *box])) for box, score, class_id in detections), sep="\n")
        elif form == "yolo":
            side = (x.shape[2] / 21) ** 0.5 * 32
            lines = [
                (class_id, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
                for (x1, y1, x2, y2), _, class_id in detections
            ]
            text = "".join(f"{class_id} {' '.join(f'{v / side:.6f}' for v in box)}\n" for class_id, *box in lines)
            Path(output, f"{name}.txt").write_text(text)
        else:
            photo = cv2.imread(f"{photos}/{name}.jpg")
            for box, score, class_id in detections:
                x1, y1, x2, y2 = map(round, box)
                cv2.rectangle(photo, (x1, y1), (x2, y2), (0, 255, 0), 2)
                cv2.putText(photo, f"{class_id} {score:.2f}", (x1, y1 - 4), 0, 0.5, (0, 255, 0), 1, cv2.LINE_AA)
            cv2.imwrite(f"{output}/{name}.jpg", photo)
    if rows:
        print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
