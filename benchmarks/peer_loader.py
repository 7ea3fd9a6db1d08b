"""PyTorch's DataLoader on a folder of photos, with a worker for each core. Prints samples a second.

A worker decodes, takes a random resized crop of 224 and flips. It hands on bytes, and leaves
normalising to the GPU, which is the quicker of the two usual ways.
"""

import itertools
import math
import random
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import parser_for
from benchmarks.peer import WORKLOADS, Peer
from distnet.backends.affinity import allowed_cores

SIDE = 224
BATCH = 256


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        path = self.paths[row]
        image = Image.open(path).convert("RGB")
        area = image.width * image.height * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        width = min(image.width, math.sqrt(area * ratio))
        height = min(image.height, math.sqrt(area / ratio))
        left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
        box = left, top, min(image.width, left + width), min(image.height, top + height)
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image)), int(path.parent.name.removeprefix("class-"))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", action="store_true", help="feed ResNet-50 on the GPU")
    arguments = parser.parse_args()
    photos, workers = Photos(arguments.folder), len(allowed_cores())
    # Workers finish their batches together, so whole rounds of them are timed.
    warm_up, timed = 2 * workers, 6 * workers
    loader = torch.utils.data.DataLoader(
        photos,
        BATCH,
        sampler=torch.utils.data.RandomSampler(photos, num_samples=BATCH * (warm_up + 2 * timed)),
        num_workers=workers,
        pin_memory=arguments.train,
    )
    if arguments.train:
        workload = WORKLOADS["resnet50"]
        peer = Peer(workload.model(), *workload.batch("cuda"))
        peer.prepare("eager+graph")
    for number, (images, labels) in enumerate(itertools.islice(loader, warm_up + timed), start=1):
        if arguments.train:
            normalized = (images.cuda(non_blocking=True) - 127.5) / 64
            peer.step_on("eager+graph", normalized.movedim(-1, 1), labels)
        if number in (warm_up, warm_up + timed) and arguments.train:
            torch.cuda.synchronize()
        if number == warm_up:
            started = time.perf_counter()
        ended = time.perf_counter()
    print(BATCH * timed / (ended - started))


if __name__ == "__main__":
    main()
