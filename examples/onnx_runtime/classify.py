"""Classifies photos with a model that `distnet convert RUN model.onnx` has written.

Usage: python classify.py model.onnx PHOTO...

It needs onnxruntime, NumPy and Pillow, but not distnet. It prepares opaque 8-bit photos as
`distnet predict` does, and prints the same CSV.
"""

import csv
import json
import math
import sys
from collections.abc import Sequence

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR
CENTRAL_SHARE = 0.875


def read_photo(path: str, height: int, width: int, channels: int) -> Image.Image:
    """Upright, scaled to cover the size, and cropped to its centre."""
    with Image.open(path) as photo:
        # A large JPEG is decoded at a half, a quarter or an eighth of its size.
        scale = max(height / photo.height, width / photo.width)
        photo.draft(None, (math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
        upright = ImageOps.exif_transpose(photo).convert("L" if channels == 1 else "RGB")
    # Across and then down. ImageOps.fit picks its own order, which rounds differently.
    scale = max(height / upright.height, width / upright.width)
    left = max(0, upright.width - width / scale) / 2
    top = max(0, upright.height - height / scale) / 2
    columns = left, 0, upright.width - left, upright.height
    narrowed = upright.resize((width, upright.height), BILINEAR, columns)
    return narrowed.resize((width, height), BILINEAR, (0, top, width, upright.height - top))


def model_input(photo: Image.Image, height: int, width: int) -> np.ndarray:
    """Channels first, from 0 to 255. A model that was trained on crops takes the centre."""
    kept_width = min(photo.width, max(width, round(CENTRAL_SHARE * photo.width)))
    kept_height = min(photo.height, max(height, round(CENTRAL_SHARE * photo.height)))
    left, top = (photo.width - kept_width) // 2, (photo.height - kept_height) // 2
    centre = photo.crop((left, top, left + kept_width, top + kept_height))
    # Unlike resize, transform does no antialiasing, and training has done none either.
    whole = (0, 0, kept_width, kept_height)
    planes = [
        plane.convert("F").transform((width, height), Image.Transform.EXTENT, whole, BILINEAR)
        for plane in centre.split()
    ]
    return np.stack(planes)


def main(model: str, paths: Sequence[str]) -> None:
    session = onnxruntime.InferenceSession(model)
    description = json.loads(session.get_modelmeta().custom_metadata_map["distnet.description"])
    _, _, height, width = session.get_inputs()[0].shape

    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["input", "class", "probability"])
    for path in paths:
        pixels = model_input(read_photo(path, *description["shape"]), height, width)
        scores = session.run(["output"], {"input": pixels[None]})[0][0]
        probability = 1 / np.exp(scores - scores.max()).sum()
        rows.writerow([path, description["class_names"][scores.argmax()], f"{probability:.6g}"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("Usage: python classify.py model.onnx PHOTO...")
    main(sys.argv[1], sys.argv[2:])
